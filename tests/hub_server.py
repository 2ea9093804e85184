"""A stand-in for the Hugging Face hub, on loopback."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from huggingface_hub import constants


class _Hub(BaseHTTPRequestHandler):
    """Serves `server.revisions`, which maps a name to {file: bytes}, for any repository."""

    def do_HEAD(self):
        server = self.server
        server.requests += 1
        server.tokens.add(self.headers.get("Authorization"))
        if not server.is_up:  # the connection closes with no reply
            return b""
        revision, _, name = self.path.partition("?")[0].partition("/resolve/")[2].partition("/")
        commits = {hashlib.sha1(key.encode()).hexdigest(): key for key in server.revisions}
        revision = commits.get(revision, revision)
        content = server.revisions.get(revision, {}).get(name)
        self.send_response(404 if content is None else 200)
        if content is not None or not server.is_mirror:
            self.send_header("X-Repo-Commit", hashlib.sha1(revision.encode()).hexdigest())
        if content is None and not server.is_mirror:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("ETag", f'"{hashlib.sha1(content or b"").hexdigest()}"')
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        return content or b""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *args):
        pass


@contextmanager
def hub_server(cache, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), _Hub) as server:
        server.requests, server.tokens, server.is_up, server.is_mirror = 0, set(), True, False
        server.revisions = {"main": {"config.json": b"{}"}}
        url = f"http://127.0.0.1:{server.server_port}"
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
