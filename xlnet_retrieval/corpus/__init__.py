"""Files in, documents and queries out."""

from xlnet_retrieval.corpus.corpus import Corpus, read_corpus
from xlnet_retrieval.corpus.queries import read_queries

__all__ = ["Corpus", "read_corpus", "read_queries"]
