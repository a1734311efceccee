"""Chooses a provider and a model, sends requests, and retries them."""
