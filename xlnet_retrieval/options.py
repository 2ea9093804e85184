"""Search's choices, apart from its code so that `--help` loads nothing heavy."""

MODES = ("bm25", "dense", "hybrid", "knrm")
RERANK_DEPTH = 20
QUERY_BATCH = 64  # encoded together, and searched in one snapshot
MAX_QUERY_LENGTH = 250_000  # characters
