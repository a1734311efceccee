"""Limits that the docs state, each tried at its size and just past it, on a daemon of its own."""
