"""From a query and a view of an index to hits."""
