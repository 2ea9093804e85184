"""Files in, documents and queries out."""

from xlnet_retrieval.corpus.queries import read_queries
from xlnet_retrieval.corpus.reading import Corpus, read_corpus

__all__ = ["Corpus", "read_corpus", "read_queries"]
