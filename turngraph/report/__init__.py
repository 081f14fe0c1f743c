"""Where a thread's tokens go: as data, as a table and as a page."""
