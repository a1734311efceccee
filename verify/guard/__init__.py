"""Real toolchains and an everyday job inside the sandbox, under each back end."""
