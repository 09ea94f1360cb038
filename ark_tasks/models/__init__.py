"""Frozen data, and the parsing of it. Nothing here does I/O."""
