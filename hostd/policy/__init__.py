"""Policy as code: the files, their layers, and what their rules say. The gate acts on it."""
