"""Choosing the passages of a found document, and the text that is shown around them."""
