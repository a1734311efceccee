"""Each limit that the docs state, tried at its size and just past it, on a daemon of its own."""
