"""Child processes: spawning, the keeper and confinement."""
