"""One collection in several indexes, each with a writer of its own."""
