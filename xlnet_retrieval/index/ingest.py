"""One call of `Index.add`: who reads the documents, who encodes them, and what is pruned."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from xlnet_retrieval.corpus import Corpus
from xlnet_retrieval.corpus.corpus import documents_and_skips, reporting_skips
from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.index.background import read_ahead
from xlnet_retrieval.index.core import IndexCore
from xlnet_retrieval.index.feed import Feed
from xlnet_retrieval.index.ray.cluster import Cluster
from xlnet_retrieval.index.ray.reader import read_on
from xlnet_retrieval.index.ray.writer import ClusterWriter
from xlnet_retrieval.index.sync import Pruning
from xlnet_retrieval.index.writer import Progress, Writer
from xlnet_retrieval.records import AddSummary, Document
from xlnet_retrieval.storage import maintenance


def add_documents(
    core: IndexCore,
    documents: Iterable[Document],
    progress: Progress | None,
    prune: bool | Corpus,
    force: bool,
    strict: bool,
    ray: str | None,
) -> AddSummary:
    corpus = _corpus_of(prune) or _corpus_of(documents)
    if prune and corpus is None:
        raise ConfigError("prune needs to know the roots: give it the result of read_corpus")
    with ExitStack() as stack:
        cluster = None
        if ray is not None:
            cluster = stack.enter_context(Cluster(ray, core.device, core.precisions))
        coming = stack.enter_context(_reading(documents, cluster))
        stack.enter_context(core.locked())
        pruning = Pruning(core.store, corpus, gone=bool(prune), force=force) if corpus else None
        parts = (core, progress, pruning, strict)
        writer = ClusterWriter(cluster, *parts) if cluster else Writer(*parts)
        summary = writer.add(coming)
        # Documents that the caller altered or narrowed say nothing of their files.
        given_whole = _corpus_of(documents)
        if given_whole and not (isinstance(documents, Feed) and documents.is_narrowed):
            writer.stamp(given_whole)
        maintenance.reclaim(core.store, core.views)
        return summary


def _corpus_of(given: object) -> Corpus | None:
    if isinstance(given, Feed):
        return given.corpus
    return given if isinstance(given, Corpus) else None


@contextmanager
def _reading(
    documents: Iterable[Document], cluster: Cluster | None
) -> Iterator[Iterable[Document]]:
    """Read a corpus beside the encoder: on the cluster, or else on another thread."""
    if isinstance(documents, Feed) and cluster:
        documents.restart(read_on(cluster, documents.corpus))
        yield documents
    elif isinstance(documents, Corpus) and cluster:
        yield read_on(cluster, documents)
    elif isinstance(documents, Corpus):
        with read_ahead(documents_and_skips(documents)) as items:
            # Skips are reported here: `on_skip` is the user's code, and may need their thread.
            yield reporting_skips(documents, items)
    elif isinstance(documents, Feed):
        with read_ahead(documents) as coming:
            yield coming
    else:  # other iterables may be bound to this thread
        yield documents
