"""Move a whole namespace, key by key, by way of a file."""
