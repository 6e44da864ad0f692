"""The processes behind the worker command."""
