"""The benchmark. Run `python -m bench --help`; docs/benchmarks.md gives the method."""
