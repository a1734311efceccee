"""Reads a Codex home. `config`, `rules` and `rollouts` translate, and `importer` does the I/O."""
