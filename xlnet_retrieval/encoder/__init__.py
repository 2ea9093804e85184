"""Text in, vectors out: the walk, batching, pooling, token codes and precision."""
