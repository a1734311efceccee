"""Seeded mutations of valid input, fed to each parser through a real daemon."""
