"""Everything DuckDB: reading study tables and storing results."""
