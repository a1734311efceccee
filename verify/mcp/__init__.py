"""The MCP plugin against real servers and the official conformance suite. Both need Node."""
