"""The settings of Codex and Claude Code in the terms of hostd. Nothing here does I/O."""
