"""The RuntimeBridge, hooks, and the contracts for tools, runtimes and providers."""
