"""Translates the settings and agents of Claude Code."""
