"""Turning a BERT-shaped embedder into an XLNet."""
