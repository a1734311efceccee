"""Choosing a model, and asking it until it answers or must be given up."""
