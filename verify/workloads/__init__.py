"""Real toolchains under the default settings, beside Codex's default sandbox."""
