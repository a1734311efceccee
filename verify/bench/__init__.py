"""hostd, Codex and DeepSeek Harness, side by side against one instant model."""
