"""Reads a Claude Code home. `importer` does the I/O, and the other modules translate."""
