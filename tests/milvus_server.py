"""A real Milvus Lite on loopback, which a test can stop and start again."""

import pytest


class MilvusServer:
    def __init__(self, folder):
        self._module = pytest.importorskip("milvus_lite.adapter.grpc.server")
        self._folder, self._port, self._running = str(folder), 0, None
        self.start()
        self.uri = f"http://127.0.0.1:{self._port}"

    def start(self):
        server, database, self._port = self._module.start_server_in_thread(
            self._folder, host="127.0.0.1", port=self._port
        )
        self._running = (server, database)

    def stop(self):
        if self._running:
            (server, database), self._running = self._running, None
            server.stop(grace=0).wait()
            database.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
