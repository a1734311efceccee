"""Keys of config.toml that one session or one agent sets for itself."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationError

from runtime_bridge import InvalidArguments
from runtime_bridge.kernel import explain

from ..wire import encode_line, nests_deeper
from .editing import split_key
from .schema import Config, unknown_keys

MAX_BYTES = 256 << 10
_MAX_NESTING = 16

# These are read once for all sessions, so one session's value would have no effect.
_HOST_WIDE = frozenset(
    {"format", "env_vars", "http_host", "http_port", "profiles", "projects"}
    | {"mcp_servers", "harnesses", "plugins"}
)
# Overrides are logged, so they may name a secret's variable but not hold or fetch one.
_SECRET = frozenset({"experimental_bearer_token", "http_headers", "query_params", "auth"})


def merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """One table over another, and likewise for the tables inside them."""
    return base | {
        key: merged(base[key], value)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in over.items()
    }


def as_tables(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys as nested tables. A key whose value is None is left out."""
    tables: dict[str, Any] = {}
    for key, value in overrides.items():
        if value is not None:
            for part in reversed(split_key(key)):
                value = {part: value}
            tables = merged(tables, value)
    return tables


def checked(overrides: dict[str, Any]) -> dict[str, Any]:
    """Return the overrides. Raises `ValueError` if a session cannot have them."""
    if nests_deeper(overrides, _MAX_NESTING) or len(encode_line(overrides)) > MAX_BYTES:
        raise ValueError(f"it may have {MAX_BYTES >> 10} KiB, and nest {_MAX_NESTING} deep")
    try:
        if any(len(split_key(key)) > _MAX_NESTING for key in overrides):
            raise ValueError(f"a key may have {_MAX_NESTING} parts")
        config = Config.model_validate(tables := as_tables(overrides))
    except InvalidArguments as error:
        raise ValueError(str(error)) from None
    except ValidationError as error:
        raise ValueError(explain(error)) from None
    for key in sorted(_HOST_WIDE & tables.keys()):
        raise ValueError(f"{key} holds for all sessions, so set it in config.toml")
    for provider in config.model_providers.values():
        for key in sorted(_SECRET & provider.model_fields_set):
            raise ValueError(f"{key} would be logged. Use env_key or env_http_headers")
    for warning in unknown_keys(config):
        raise ValueError(warning.replace(", and is ignored", ""))
    return overrides


Overrides = Annotated[dict[str, Any], AfterValidator(checked)]
