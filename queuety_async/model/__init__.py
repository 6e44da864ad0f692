"""Values and pure rules: the table, records, codec and errors. Nothing here does I/O."""
