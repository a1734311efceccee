"""Scopes, tasks, the registry and generations."""
