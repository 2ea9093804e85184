"""The XLNet paper's experiment: rerank a given run with K-NRM, cross-validated by query."""
