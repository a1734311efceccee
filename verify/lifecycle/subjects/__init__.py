"""The plugins that the scenarios load into the daemon, by path."""
