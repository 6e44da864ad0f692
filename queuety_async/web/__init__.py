"""The HTTP API, the debugger, and embedding in web frameworks."""
