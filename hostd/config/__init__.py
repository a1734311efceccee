"""config.toml: its keys, its layers, and keeping it current."""
