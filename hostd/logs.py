"""The daemon's own log: JSON lines in rotated files, each with its scope, session and turn."""

import logging
import logging.handlers
import os
import sys

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from runtime_bridge.kernel import log_fields

from .home import Home

MAX_BYTES = 10 << 20
BACKUPS = 4


def configure(home: Home, *, also_to_terminal: bool) -> None:
    """Route structlog, and the libraries that use `logging`, to the same place."""
    level = logging.getLevelNamesMapping().get(
        os.environ.get("HOSTD_LOG", "").upper(), logging.INFO
    )
    shared: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso", key="time"),
        _add_scope,
        structlog.processors.format_exc_info,  # no local variables: they may hold secrets
    ]
    structlog.configure(
        processors=[*shared, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: logging.getLogger("hostd"),
    )
    home.logs.mkdir(mode=0o700, exist_ok=True)
    rotated = logging.handlers.RotatingFileHandler(
        home.logs / "hostd.log", maxBytes=MAX_BYTES, backupCount=BACKUPS, encoding="utf-8"
    )
    outputs: list[tuple[logging.Handler, Processor]] = [
        (rotated, structlog.processors.JSONRenderer())
    ]
    if also_to_terminal:
        order = ["time", "level", "event"]
        outputs.append(
            (
                logging.StreamHandler(sys.stderr),
                structlog.processors.KeyValueRenderer(key_order=order),
            )
        )
    for handler, renderer in outputs:
        formatter = structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=shared)
        handler.setFormatter(formatter)
        logging.getLogger().addHandler(handler)
    # Libraries stay at warnings: below that they log URLs and bodies, which may hold secrets.
    logging.getLogger("hostd").setLevel(level)
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # a full disk must not turn each line into a traceback


def _add_scope(logger: WrappedLogger, method: str, event: EventDict) -> EventDict:
    return {**log_fields(), **event}
