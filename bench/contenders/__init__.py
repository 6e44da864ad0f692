"""One module a library. A peer's module runs in an environment that has only that peer."""
