"""Keeps a copy of a results folder in an object store."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from stealthrl.errors import RunError, UserError, one_line


def refuse_credentials(uri: str) -> None:
    if re.search(r"://[^/@]*:[^@]*@|[?&](sig|[^=]*(token|secret|key))=", uri, re.IGNORECASE):
        raise UserError("A URI must not hold credentials, which would end up in logs. Set them in the environment.")


class Mirror:
    """Keeps a copy of a results folder at a URI that pyarrow's file systems know."""

    def __init__(self, uri: str) -> None:
        from pyarrow import fs

        refuse_credentials(uri)
        self.uri = uri
        self._uploaded: dict[str, tuple[int, int]] = {}
        with self._reaching(UserError):
            self._store, root = fs.FileSystem.from_uri(uri)
        self._root = PurePosixPath(root)

    def entries(self) -> set[str]:
        """The names of the files and folders at its top."""
        with self._reaching(UserError):
            return {name.partition("/")[0] for name in self._names()}

    def download(self, folder: Path) -> None:
        from pyarrow import fs

        with self._reaching(UserError):
            for name in self._names():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                fs.copy_files(str(self._root / name), str((folder / name).absolute()), source_filesystem=self._store)
                self._uploaded[name] = _stamp(folder / name)

    def upload(self, folder: Path) -> None:
        """Uploads what has changed, in an order that can be resumed from any moment: checkpoints after the logs that
        they cover, a model's config.json after its weights, and deletions last."""
        from pyarrow import fs

        files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("[!.]*") if path.is_file()}
        with self._reaching(RunError, f" The results so far are in {folder}."):
            for name in sorted(files, key=lambda name: "checkpoints/" in name or name.endswith("/config.json")):
                if self._uploaded.get(name) != (stamp := _stamp(files[name])):
                    target = self._root / name
                    partial = str(target.with_name(f".{target.name}.partial"))
                    self._store.create_dir(str(target.parent))
                    fs.copy_files(str(files[name].absolute()), partial, destination_filesystem=self._store)
                    self._store.move(partial, str(target))
                    self._uploaded[name] = stamp
            for name in self._uploaded.keys() - files.keys():
                self._store.delete_file(str(self._root / name))
                del self._uploaded[name]

    def _names(self) -> list[str]:
        from pyarrow import fs

        entries = self._store.get_file_info(fs.FileSelector(str(self._root), allow_not_found=True, recursive=True))
        paths = (PurePosixPath(entry.path).relative_to(self._root) for entry in entries if entry.is_file)
        return [str(path) for path in paths if not any(part.startswith(".") for part in path.parts)]

    @contextmanager
    def _reaching(self, failure: type[Exception], advice: str = "") -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, NotImplementedError) as error:
            raise failure(f"Cannot use {self.uri}. {one_line(error)}{advice}") from None


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size
