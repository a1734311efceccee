"""Encodes the values that cross between a worker and its Host.

The format is pickle, which keeps bytes, tuples and sets as they are. But a message can name no
class or function: all that is not built in is a tag and a payload, which `_rebuild` turns back.
The API's dataclasses cross field by field, so a new field or class needs nothing here.
"""

import builtins
import dataclasses
import io
import pickle
import sys
import traceback
from collections.abc import Callable, Mapping, MappingView
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path, PurePath
from typing import Any, NoReturn, TypeAlias
from uuid import UUID

import anyio

from ..protocol.errors import HostError

Tagged: TypeAlias = tuple[str, Any]

_SCALARS: dict[type, tuple[Callable[[Any], object], Callable[[Any], object]]] = {
    str: (str.__str__, str),  # a subclass, such as a StrEnum, crosses as its plain value
    int: (int.__int__, int),
    float: (float.__float__, float),
    PurePath: (str, Path),
    datetime: (datetime.isoformat, datetime.fromisoformat),
    date: (date.isoformat, date.fromisoformat),
    timedelta: (timedelta.total_seconds, lambda seconds: timedelta(seconds=seconds)),
    Decimal: (str, Decimal),
    UUID: (str, UUID),
    Mapping: (dict, dict),
    MappingView: (list, list),
    list: (list, list),
    tuple: (tuple, tuple),
}
_READERS = {kind.__name__: read for kind, (_, read) in _SCALARS.items()}


def cannot_cross(what: str) -> HostError:
    """Return the error for something that works only within one process."""
    return HostError(
        f"{what} cannot cross between a plugin's own process and the Host. Use plain data and"
        ' async functions, or set isolation = "none" in the [plugins.NAME] table of each plugin'
        " that is involved.",
        kind="cannot_cross",
    )


def refuse(value: object) -> NoReturn:
    """Raise for a value that is not data."""
    raise cannot_cross(f"An object of type {type(value).__name__}")


def encode(value: object, share: Callable[[object], Tagged] = refuse) -> bytes:
    """Encode a value. `share` gives a tag and a payload for each object in it that is not data."""
    buffer = io.BytesIO()
    _Pickler(buffer, share).dump(value)
    return buffer.getvalue()


def decode(data: bytes, receive: Callable[[str, Any], object]) -> Any:
    """Decode a value. `receive` turns back what `share` gave."""
    return _Unpickler(data, receive).load()


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, share: Callable[[object], Tagged]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._share = share

    def reducer_override(self, value: object) -> Any:
        if value is _rebuild:
            return NotImplemented
        return _rebuild, _as_data(value) or self._share(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, receive: Callable[[str, Any], object]) -> None:
        super().__init__(io.BytesIO(data))
        self._receive = receive

    def find_class(self, module: str, name: str) -> Any:
        return partial(_rebuild, receive=self._receive)  # whatever the message names


def _as_data(value: Any) -> Tagged | None:
    if isinstance(value, BaseException):
        return "error", _describe_error(value)
    for cls in type(value).__mro__:
        if _is_ours(cls) and dataclasses.is_dataclass(cls):
            fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(cls) if f.init}
            return "dataclass", (cls.__module__, cls.__name__, fields)
    for kind, (write, _) in _SCALARS.items():
        if isinstance(value, kind):
            return kind.__name__, write(value)
    return None


def _rebuild(tag: str, payload: Any, receive: Callable[[str, Any], object]) -> object:
    if tag == "error":
        return _rebuild_error(*payload)
    if tag == "dataclass":
        module, name, fields = payload
        cls = getattr(sys.modules[module], name)
        if not (_is_ours(cls) and isinstance(cls, type) and dataclasses.is_dataclass(cls)):
            refuse(cls)
        return cls(**fields)
    return _READERS[tag](payload) if tag in _READERS else receive(tag, payload)


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("runtime_bridge.")


def _is_shared_error(cls: type) -> bool:
    """Return whether both processes know an exception class, so that they can catch it."""
    known = cls in (getattr(builtins, cls.__name__, None), getattr(anyio, cls.__name__, None))
    return (known or _is_ours(cls)) and not issubclass(cls, BaseExceptionGroup)


def _describe_error(error: BaseException) -> tuple[object, ...]:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    base = next(filter(_is_shared_error, type(error).__mro__))
    state = dict(vars(error)) if isinstance(error, HostError) else {}
    if isinstance(error, OSError):
        state |= {"errno": error.errno, "strerror": error.strerror}
    state["__notes__"] = ["In the other process:\n" + "".join(traceback.format_exception(error))]
    return base.__module__, base.__name__, type(error).__name__, str(error), state


def _rebuild_error(module: str, base: str, name: str, text: str, state: Any) -> Exception:
    """Return an error that reads like the original, and is of its nearest shared class."""
    cls = getattr(sys.modules[module], base)
    if not issubclass(cls, Exception):  # it must not cancel or stop the process that gets it
        cls = Exception
    if not (name == base and _is_ours(cls)):
        cls = type(name, (cls,), {"__str__": lambda _: text, "__module__": "builtins"})
    error: Exception = cls.__new__(cls)
    error.args = (text,)
    for attribute, value in state.items():
        setattr(error, attribute, value)
    return error
