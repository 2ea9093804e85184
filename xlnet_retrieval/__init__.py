"""Embed and search long documents without cutting them short."""
