import threading
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import httpx
import numpy as np
import pytest
from tiny_models import DEMO

from xlnet_retrieval import Encoder, Index, read_corpus
from xlnet_retrieval.encoder.engine import Engine
from xlnet_retrieval.ranking import knrm
from xlnet_retrieval.records import RankerWeights
from xlnet_retrieval.server import ServerSettings
from xlnet_retrieval.server.listener import Listener


@pytest.fixture(scope="session")
def with_ranker(tiny_encoder):
    """Gives the tiny model a ranker that weighs each of these features."""

    def make(features=knrm.FEATURES):
        engine = tiny_encoder.engine
        weights = np.random.default_rng(0).uniform(0.1, 1, (len(features), 2))
        bundle = replace(engine.bundle, ranker=RankerWeights.of(features, weights))
        return Encoder(Engine(bundle, engine.device, "fp32"))

    return make


@pytest.fixture(scope="session")
def new_index(with_ranker, tmp_path_factory):
    encoder = with_ranker()
    return lambda: Index.create(tmp_path_factory.mktemp("served"), encoder)


@pytest.fixture(scope="session")
def demo(new_index):
    """Never written to."""
    with new_index() as index:
        index.add(read_corpus(DEMO / "corpus"))
        yield index


@pytest.fixture
def empty(new_index):
    with new_index() as index:
        yield index


@pytest.fixture(scope="session")
def serving():
    """A real server on a free loopback port, and a client of it."""

    @contextmanager
    def serve(index, **settings):
        allowed = ServerSettings(**{"workers": 0, **settings})
        listener = Listener(index, allowed, "127.0.0.1", 0, no_token=not allowed.token)
        thread = threading.Thread(target=listener.run, daemon=True)
        thread.start()
        try:
            with httpx.Client(base_url=listener.url, trust_env=False, timeout=120) as c:
                c.url = listener.url
                yield c
        finally:
            listener.stop()
            thread.join()

    return serve


@pytest.fixture
def start(serving, empty):
    """Starts a server, on an empty index unless given another, until the test ends."""
    with ExitStack() as stack:
        yield lambda index=empty, **settings: stack.enter_context(serving(index, **settings))


@pytest.fixture(scope="module")
def client(serving, demo):
    with serving(demo) as connected:
        yield connected


@pytest.fixture(scope="session")
def refused():
    """The status of an error, and the field that it names."""

    def read(response):
        error = response.json()["error"]
        assert error["message"].startswith(error["param"] or "")
        return response.status_code, error["param"]

    return read
