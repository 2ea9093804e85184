"""Reading and encoding on a Ray cluster."""
