import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import nbclient
import nbformat
import pytest

import stealthrl
from docs.reference import PAGES as GENERATED
from stealthrl_jobs import api
from tests.commands import CHECKOUT

PAGES = [*sorted(CHECKOUT.glob("*.md")), *sorted((CHECKOUT / "docs").glob("*.md"))]


@pytest.mark.parametrize("name", GENERATED)
def test_the_references_are_current(name):
    assert (CHECKOUT / "docs" / name).read_text(encoding="utf-8") == GENERATED[name](), "Run `make docs`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], file


def test_the_python_page_shows_the_whole_api():
    page = (CHECKOUT / "docs/python.md").read_text(encoding="utf-8")
    assert set(stealthrl.__all__) == {*api.__all__, "UserError", "RunError"}
    assert [name for name in stealthrl.__all__ if f"`{name}" not in page] == []


def test_the_example_notebook_runs_and_shows_its_report(tmp_path):
    notebook = nbformat.read(CHECKOUT / "examples/audit.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    _, scores, table, report = (output["data"] for output in outputs if output["output_type"] == "execute_result")
    assert scores["text/plain"].endswith("None]") and "callable:pronouns" in table["text/html"]
    assert report["text/html"].startswith("<iframe") and "callable:lists\n  Threshold: " in report["text/plain"]
    assert list(tmp_path.iterdir()) == []


def test_the_example_service_is_audited_though_it_is_busy_at_first(monkeypatch):
    statuses = [503]

    class Service(BaseHTTPRequestHandler):
        def do_POST(self):
            texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["texts"]
            self.send_response(statuses.pop() if statuses else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"scores": list(map(len, texts))}).encode())

    with HTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("DETECTOR_URL", f"http://127.0.0.1:{server.server_port}/score")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(CHECKOUT)
        found = stealthrl.evaluate(detectors="ours=python:examples.own_service:detect", methods="none")
        server.shutdown()
    assert not statuses and [row["scores"]["ours"] for row in found.samples] == [
        len(row["text"]) for row in found.samples
    ]
