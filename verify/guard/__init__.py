"""Tries what the guard promises, with real commands on scratch files, under each back end."""
