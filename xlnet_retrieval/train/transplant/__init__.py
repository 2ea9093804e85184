"""Turning a BERT-shaped embedder, the donor, into an XLNet."""
