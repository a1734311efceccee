"""Agents: named presets of runtime, model, instructions, tools and policy."""
