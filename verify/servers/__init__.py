"""MCP servers for the tests, the acceptance script and the demo. Each runs as a script."""
