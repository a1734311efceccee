"""The plugins that the tests load into the daemon, by path."""
