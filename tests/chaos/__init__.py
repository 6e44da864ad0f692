"""Load under seeded faults, with a checker. Run it with `python -m tests.chaos`."""
