"""Runs turns: their settings, instructions and compaction, and the table of running ones."""
