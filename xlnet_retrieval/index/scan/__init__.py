"""What becomes of each file and document: read, passed over, left out, kept or removed."""
