"""The inverted index: text analysis, BM25 and phrases."""
