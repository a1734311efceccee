"""Turns a function's signature and docstring into a schema, and JSON into a checked call."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, create_model
from pydantic.errors import PydanticUserError
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticUndefined, SchemaError, SchemaValidator, core_schema

from .._kernel.resource import name_of
from ..protocol.errors import InvalidArguments

Params = Mapping[str, Any] | Sequence[Any]

_MAX_ERRORS_SHOWN = 5


class Signature:
    """A function that is called with JSON parameters, and the schemas that describe it.

    `injected` is the annotation of a parameter that the Host fills in, not the caller.
    """

    def __init__(self, function: Callable[..., Any], injected: type) -> None:
        self.function = function
        self._injected = injected

    @property
    def description(self) -> str:
        """The function's docstring."""
        return inspect.getdoc(getattr(self.function, "func", self.function)) or ""

    @cached_property
    def input_schema(self) -> dict[str, Any]:
        """The JSON Schema of the parameters."""
        return self._model.model_json_schema(schema_generator=_Untitled)

    @property
    def result_type(self) -> Any:
        """The function's return annotation."""
        return self._hints.get("return", Any)

    @cached_property
    def result_schema(self) -> dict[str, Any]:
        """The JSON Schema of the result, or an empty one if its type has none."""
        try:
            adapter: TypeAdapter[Any] = TypeAdapter(self.result_type)
            return adapter.json_schema(schema_generator=_Untitled, mode="serialization")
        except PydanticUserError:
            return {}

    @property
    def names(self) -> list[str]:
        """The names of the parameters that a caller passes."""
        return [parameter.name for parameter in self._given.values()]

    @property
    def takes_injection(self) -> bool:
        """Whether the function has a parameter that the Host fills in."""
        return any(self._hints.get(each.name) is self._injected for each in self._parameters)

    @property
    def open_ended(self) -> bool:
        """Whether the function takes `**kwargs`."""
        return any(each.kind is each.VAR_KEYWORD for each in self._parameters)

    def check(self) -> None:
        """Raise if no schema can be built. That is slow to try, so plain types are skipped."""
        if not all(_is_plain(self._hints.get(each.name, Any)) for each in self._given.values()):
            _ = self.input_schema

    def bind(self, params: Params, injection: object) -> partial[Any]:
        """Return the function bound to validated `params`, or raise `InvalidArguments`."""
        named = params if isinstance(params, Mapping) else self._by_name(params)
        try:
            checked = self._model.model_validate(named)
        except ValidationError as error:
            unknown = not (self.open_ended or named.keys() <= set(self.names))
            valid = f". The valid names are: {', '.join(self.names) or 'none'}" if unknown else ""
            raise InvalidArguments(explain(error) + valid) from None
        args: list[Any] = []
        kwargs = dict(checked.model_extra or {})
        for index, parameter in enumerate(self._parameters):
            value = checked.__dict__.get(f"p{index}", injection)
            if parameter.kind is parameter.VAR_POSITIONAL:
                args += value
            elif parameter.kind is parameter.KEYWORD_ONLY:
                kwargs[parameter.name] = value
            elif parameter.kind is not parameter.VAR_KEYWORD:
                args.append(value)
        return partial(self.function, *args, **kwargs)

    def _by_name(self, values: Sequence[Any]) -> dict[str, Any]:
        named: dict[str, Any] = {}
        for position, parameter in enumerate(self._given.values()):
            if parameter.kind is parameter.VAR_POSITIONAL:
                return named | {parameter.name: values[position:]}
            if position < len(values):
                named[parameter.name] = values[position]
        if len(values) > len(named):
            raise InvalidArguments(f"expected at most {len(named)} parameters, got {len(values)}")
        return named

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    @cached_property
    def _hints(self) -> dict[str, Any]:
        function = getattr(self.function, "func", self.function)
        target = function if inspect.isroutine(function) else type(function).__call__
        try:
            return get_type_hints(target, include_extras=True)
        except NameError as error:
            raise TypeError(
                f"cannot read the annotations of {name_of(self.function)}: {error}."
                " Import that name at the top of the module."
            ) from None

    @cached_property
    def _given(self) -> dict[str, inspect.Parameter]:
        """The parameters that a caller gives, under field names that cannot shadow pydantic's."""
        return {
            f"p{index}": parameter
            for index, parameter in enumerate(self._parameters)
            if self._hints.get(parameter.name) is not self._injected
            and parameter.kind is not parameter.VAR_KEYWORD
        }

    @cached_property
    def _model(self) -> type[BaseModel]:
        fields: dict[str, Any] = {}
        for field, parameter in self._given.items():
            hint = self._hints.get(parameter.name, Any)
            default: Any = ... if parameter.default is parameter.empty else parameter.default
            if parameter.kind is parameter.VAR_POSITIONAL:
                hint, default = list[hint], []  # type: ignore[valid-type]
            if isinstance(default, FieldInfo):
                hint, default = Annotated[hint, default], PydanticUndefined
            fields[field] = (hint, Field(default, alias=parameter.name))
        config = ConfigDict(extra="allow" if self.open_ended else "forbid")
        return create_model("Parameters", __config__=config, **fields)


def _is_plain(hint: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _is_plain(arguments[0]) and all(map(_is_plain_note, arguments[1:]))
    if origin is Literal:
        return all(_is_plain(type(value)) for value in arguments)
    if origin in (list, set, dict, Union, UnionType):
        return all(map(_is_plain, arguments))
    return hint in (str, int, float, bool, NoneType, Any, Path)


def _is_plain_note(note: object) -> bool:
    """A description or a bound cannot be malformed, as a pattern can."""
    return isinstance(note, FieldInfo) and all(
        _compiles(each.pattern) for each in note.metadata if hasattr(each, "pattern")
    )


@lru_cache(maxsize=64)
def _compiles(pattern: str) -> bool:
    try:
        SchemaValidator(core_schema.str_schema(pattern=pattern))
    except SchemaError:
        return False
    return True


class _Untitled(GenerateJsonSchema):
    """Leaves out the titles that pydantic makes up: they would only cost tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> dict[str, Any]:
        described = super().model_schema(schema)
        described.pop("title", None)
        return described


def explain(error: ValidationError) -> str:
    """Describe each invalid field, without its value, which may be a secret."""
    reasons = [
        f"{'.'.join(map(str, detail['loc']))}: {_reason(detail)}".removeprefix(": ")
        for detail in error.errors(include_url=False, include_input=False)[:_MAX_ERRORS_SHOWN]
    ]
    return "; ".join(reasons).replace("Value error, ", "")


def _reason(detail: Mapping[str, Any]) -> str:
    if detail["type"] == "string_pattern_mismatch":  # pydantic would show the regular expression
        return "it is empty, or has a form or a character that is not allowed here"
    return str(detail["msg"])
