"""Plain text, and the formats that people write by hand."""
