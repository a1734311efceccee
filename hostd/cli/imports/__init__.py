"""`hostd import`: reads the files of another program, and applies their translation."""
