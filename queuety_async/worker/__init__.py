"""The worker: a file for each of its loops, and for each kind of task."""
