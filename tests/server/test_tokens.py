"""The token that `serve` makes for itself."""

import errno
import os
import stat
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from xlnet_retrieval import Document, Index, files
from xlnet_retrieval.server import ServerSettings
from xlnet_retrieval.server.listener import Listener
from xlnet_retrieval.server.tokens import token_for

posix = pytest.mark.skipif(os.name != "posix", reason="needs file modes")


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@contextmanager
def running(index):
    listener = Listener(index, ServerSettings(workers=0), "127.0.0.1", 0)
    (thread := threading.Thread(target=listener.run, daemon=True)).start()
    try:
        with httpx.Client(base_url=listener.url, trust_env=False, timeout=120) as client:
            assert client.get("/health").is_success
            yield client
    finally:
        listener.stop()
        thread.join()


@pytest.mark.parametrize("shards", [None, 2])
def test_a_server_needs_the_token_that_it_keeps_and_prints(
    tiny_encoder, folder, shards, capsys, caplog
):
    caplog.set_level("INFO", "xlnet_retrieval")
    with Index.create(folder, tiny_encoder, shards=shards) as index:
        index.add([Document("pay", "The salaries.")])
        with running(index) as client:
            token = (folder / "token").read_text().strip()

            assert client.get("/documents?id=pay").status_code == 401
            client.headers["Authorization"] = f"Bearer {token}"
            assert client.get("/documents?id=pay").json()["text"] == "The salaries."
        assert index.check() == []

    assert f"Serving at {client.base_url}/#token={token} " in capsys.readouterr().err
    assert token not in caplog.text
    assert token_for([folder]) == token


@posix
def test_the_token_is_private_in_an_index_that_everyone_can_read(tmp_path):
    tmp_path.chmod(0o755)

    token_for([tmp_path])

    assert mode_of(tmp_path / "token") == 0o600


@posix
@pytest.mark.parametrize("fault", ["readable", "link", "short"])
def test_a_token_that_others_could_know_is_replaced(tmp_path, fault):
    path, other, known = tmp_path / "token", tmp_path / "other", "a-token-that-others-know"
    for file in (path, other):
        file.write_text("short" if fault == "short" else known)
        file.chmod(0o644 if fault == "readable" else 0o600)
    if fault == "link":
        path.unlink()
        path.symlink_to(other)
    before = other.read_text()

    token = token_for([tmp_path])

    assert token == path.read_text().strip() != before == other.read_text()
    assert mode_of(path) == 0o600


@posix
def test_another_user_s_token_is_neither_used_nor_replaced(tmp_path, monkeypatch, caplog):
    theirs = token_for([tmp_path])
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)

    assert token_for([tmp_path]) != theirs == (tmp_path / "token").read_text().strip()
    assert "belongs to another user" in caplog.text


def test_a_read_only_index_gets_a_token_for_one_run(tmp_path, monkeypatch, caplog):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(files, "open", refuse, raising=False)  # root may write anywhere

    assert len({token_for([tmp_path]) for _ in range(2)}) == 2
    assert "only until the server stops" in caplog.text and not list(tmp_path.iterdir())


def test_the_token_of_one_index_does_not_open_several(tmp_path):
    for folder in (folders := [tmp_path / "a", tmp_path / "b"]):
        folder.mkdir()

    assert token_for(folders) == token_for(folders[::-1])
    assert token_for(folders) not in [token_for([folder]) for folder in folders]


@posix
def test_a_log_file_that_gets_the_address_is_made_private(index, tmp_path, monkeypatch):
    with (log := tmp_path / "serve.log").open("w") as file:
        log.chmod(0o644)
        monkeypatch.setattr(sys, "stderr", file)
        with running(index):
            pass

    assert "#token=" in log.read_text() and mode_of(log) == 0o600


def test_no_token_is_made_without_an_index_or_with_no_token(cli, index, folder, monkeypatch):
    asked = []
    monkeypatch.setattr(Listener, "run", lambda self: asked.append(self._settings.token))
    monkeypatch.setenv("XLNET_RETRIEVAL_TOKEN", "a-token-for-the-tests")
    command = ("serve", "--index", folder, "--port", "0", "--no-token")

    assert "holds no index" in cli("serve", status=1).stderr
    cli(*command)
    assert "not both" in cli(*command, "--token", "x" * 20, status=1).stderr

    assert asked == [None]
    assert not Path("xlnet-index").exists() and not (folder / "token").exists()
