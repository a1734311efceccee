"""The log is the session: its file, the folds over it, and the turns that append to it."""
