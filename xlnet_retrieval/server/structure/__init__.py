"""A stored text as headings, lists, tables and code, for the search page to show."""
