"""Adds a logging handler, and never removes it."""

import logging

from runtime_bridge import hookimpl


@hookimpl
def hostd_setup(bridge):
    logging.getLogger().addHandler(logging.FileHandler(bridge.data_dir / "log"))
    bridge.add_method("logger.use", lambda: len(logging.getLogger().handlers) == 1)
