"""Acceptance of the MCP plugin: real servers, the official conformance suite, and closing."""
