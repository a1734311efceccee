"""A daemon under load, faults, SIGKILL, garbage and input at its limits."""
