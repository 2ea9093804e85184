"""Reading, encoding and shards on a Ray cluster."""
