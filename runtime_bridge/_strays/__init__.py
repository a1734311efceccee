"""Detects what a plugin starts without its bridge."""
