"""A first download, from a stand-in for the hub on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants

from xlnet_retrieval import ModelError
from xlnet_retrieval.model.hub import fetch


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests += 1
        if self.server.is_up:  # else the connection closes with no reply
            self.send_response(200)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", '"abc"')
            self.send_header("Content-Length", "2")
            self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"{}")

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.is_up = 0, True
        url = f"http://127.0.0.1:{server.server_port}"
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_hub_that_does_not_reply_is_asked_only_once(hub):
    hub.is_up = False

    with pytest.raises(ModelError, match="The first use needs a network"):
        fetch("someone/model", files=["config.json"])
    assert hub.requests == 1


def test_a_model_is_downloaded_once(hub):
    folder = fetch("someone/model", files=["config.json"])
    hub.requests = 0

    assert fetch("someone/model", files=["config.json"]) == folder
    assert (folder / "config.json").read_text() == "{}"
    assert hub.requests == 0
