"""Reads a Codex home. `importer` does the I/O, and the other modules translate."""
