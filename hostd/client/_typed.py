"""Python types and functions as JSON Schemas. It imports pydantic, so it is loaded on demand."""

import inspect
import json
from collections.abc import Callable
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from ._errors import ClientError, UsageError


class FunctionTool:
    """A typed function as a tool. Its docstring is the description."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not getattr(function, "__name__", "").isidentifier():
            raise UsageError(f"A tool needs a name, and {function!r} has none. Write it with def.")
        self.name = function.__name__
        self.is_async = inspect.iscoroutinefunction(function)
        self._adapter, schema = _adapt(function, f"the parameters of {self.name}")
        if schema.get("type") != "object":
            raise UsageError(f"The parameters of {self.name} must be ones that can be named.")
        description = inspect.getdoc(function) or ""
        self.spec = {"name": self.name, "description": description, "input_schema": schema}

    def __call__(self, arguments: dict[str, Any]) -> Any:
        """Convert the arguments to the annotated types, and call the function."""
        return self._adapter.validate_json(json.dumps(arguments))

    @staticmethod
    def output(result: object) -> object:
        """What the function returned, as JSON."""
        return "" if result is None else to_jsonable_python(result, inf_nan_mode="strings")


class OutputType:
    """The type that a turn's `output` is to have."""

    def __init__(self, hint: Any) -> None:
        self._adapter, self.schema = _adapt(hint, repr(hint))

    def convert(self, result: Any) -> Any:
        """A turn's result with an instance as its `output`, or the error that prevents that."""
        if result.get("status") != "completed":
            return result
        try:
            return result | {
                "output": self._adapter.validate_json(json.dumps(result.get("output")))
            }
        except ValidationError as error:  # from a validator that JSON Schema cannot express
            return ClientError(f"The answer of {result['turn_id']} is not valid: {error}")


def _adapt(hint: Any, what: str) -> tuple[TypeAdapter[Any], dict[str, Any]]:
    """Return the validator and the JSON Schema of a type or a function."""
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(hint)
        return adapter, adapter.json_schema()
    except PydanticUserError as error:
        raise UsageError(
            f"JSON cannot describe {what}. Use plain types, dataclasses or pydantic models."
        ) from error
