"""The index: writing and searching."""
