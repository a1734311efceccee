"""Reading files as people save them, and writing files so that a crash leaves old or new."""

from runtime_bridge._files import (
    MAX_TEXT_FILE,
    Stamp,
    decode,
    invalid,
    parse_toml,
    read_text,
    stamp,
    storage_error,
    sync_folder,
    write_atomically,
)

__all__ = [
    "MAX_TEXT_FILE",
    "Stamp",
    "decode",
    "invalid",
    "parse_toml",
    "read_text",
    "stamp",
    "storage_error",
    "sync_folder",
    "write_atomically",
]
