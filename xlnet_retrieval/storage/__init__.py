"""What an index keeps on disk. Nothing here needs a model."""
