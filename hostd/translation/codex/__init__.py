"""Translates the config, rules and sessions of Codex."""
