"""Loaded by every Python on a test host: tells Ray the host's address, which Ray finds by routing to a public one."""

import socket
import sys
from importlib.machinery import PathFinder

MODULES = {"ray._private.services", "ray._common.network_utils", "ray._common.tls_utils"}


def own_address(address=None):
    return socket.gethostbyname(socket.gethostname())


class PatchOnImport:
    """Waits for Ray's import, since importing it here would slow every Python down."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if name not in MODULES:
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_patch(module):
            execute(module)
            module.node_ip_address_from_perspective = own_address

        spec.loader.exec_module = execute_and_patch
        return spec


sys.meta_path.insert(0, PatchOnImport)
