"""One reader for each family of files. `warehouse.sources` chooses among them."""
