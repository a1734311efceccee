"""Reads the file that `--output-schema` names."""

import json
from pathlib import Path
from typing import Any

from ._errors import UsageError

_MAX_BYTES = 4 << 20


def read_schema(path: str) -> dict[str, Any]:
    """Return the JSON Schema in a file, or raise `UsageError`. The Host checks it further."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise UsageError(f"The schema {path} is over {_MAX_BYTES >> 20} MiB.")
        schema = json.loads(data)
    except OSError as error:
        raise UsageError(f"Cannot read the schema {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The schema {path} is not JSON: {error}.") from None
    if not isinstance(schema, dict):
        raise UsageError(f"The schema {path} must hold a JSON object.")
    return schema
