"""The files that users edit: config.toml, auth.json and the agents' files."""
