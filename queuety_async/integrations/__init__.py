"""Other libraries, each joined by public calls and installed as an extra."""
