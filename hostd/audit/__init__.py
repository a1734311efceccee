"""The audit record: who allowed what, and what left the machine, in a chain that shows edits."""
