"""ACP agents that start at once, since they import only the standard library."""
