"""Stores sessions: the log, the folds over it, masking and subscriptions. It runs no turns."""
