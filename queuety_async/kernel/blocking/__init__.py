"""`.sync`: the same calls for code that has no event loop, or must not wait on its own."""
