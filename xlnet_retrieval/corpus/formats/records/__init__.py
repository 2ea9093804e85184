"""Formats that hold many records a file, and the steps from a record to a document."""
