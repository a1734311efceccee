"""The checked shapes of what clients send about sessions."""

import base64
import binascii
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from runtime_bridge import Image, InvalidArguments, Message, Text

from ...json_schema import checked_schema

MAX_INPUT_CHARACTERS = 16 << 20
MAX_IMAGE_BYTES = 20 << 20

PageSize = Annotated[int, Field(ge=1, le=100_000)]
Name = Annotated[str, Field(max_length=4_096)]
Instructions = Annotated[str, Field(max_length=256 << 10)]
TurnId = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$")]
Schema = Annotated[dict[str, Any], AfterValidator(checked_schema)]


def _base64(data: str) -> str:
    try:
        size = len(base64.b64decode(data, validate=True))
    except binascii.Error:
        raise ValueError("it must be base64, with no data: prefix") from None
    if size > MAX_IMAGE_BYTES:
        raise ValueError(f"an image may have {MAX_IMAGE_BYTES >> 20} MiB")
    return data


class TextPart(BaseModel):
    """Text in a turn's input."""

    model_config = ConfigDict(defer_build=True)

    type: Literal["text"]
    text: str


class ImagePart(BaseModel):
    """An image in a turn's input."""

    model_config = ConfigDict(defer_build=True)

    type: Literal["image"]
    media_type: Literal["image/png", "image/jpeg", "image/gif", "image/webp"]
    data: Annotated[str, AfterValidator(_base64)]


class ClientTool(BaseModel):
    """A tool that a client runs itself."""

    model_config = ConfigDict(defer_build=True, extra="forbid")

    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
    description: Annotated[str, Field(max_length=16_384)] = ""
    input_schema: Schema = {"type": "object", "properties": {}}
    annotations: dict[str, bool | str] = {}
    """Hints as MCP defines them. With `readOnlyHint`, calls may run side by side."""


def _explained(given: object, validate: ValidatorFunctionWrapHandler) -> object:
    """Pydantic would report on each branch of the union, under the names of Python's types."""
    try:
        return validate(given)
    except ValidationError as error:
        raise ValueError(
            f'{_cause(error)}. Send text, or a list of {{"type": "text", "text": ...}} and'
            ' {"type": "image", "media_type": ..., "data": ...}'
        ) from None


def _cause(error: ValidationError) -> str:
    for detail in error.errors():
        match detail["loc"], detail["type"]:
            case (_, int(index)), "union_tag_invalid":
                return f'item {index + 1} has an unknown "type"'
            case (_, int(index)), _ if not isinstance(detail["input"], dict):
                return f"item {index + 1} is not an object"
            case (_, int(index)), _:
                return f'item {index + 1} has no "type"'
            case (_, int(index), _, key), "missing":
                return f'item {index + 1} has no "{key}"'
            case (_, int(index), _, key), _:
                return f'item {index + 1} has a wrong "{key}": {detail["msg"]}'
    return "it is neither text nor a list"


Input = Annotated[
    str | list[Annotated[TextPart | ImagePart, Field(discriminator="type")]],
    WrapValidator(_explained),
]


def user_message(given: Input) -> Message:
    parts = [TextPart.model_construct(text=given)] if isinstance(given, str) else given
    text = "\n".join(part.text for part in parts if isinstance(part, TextPart))
    images = [Image(part.media_type, part.data) for part in parts if isinstance(part, ImagePart)]
    if not (text.strip() or images):
        raise InvalidArguments("The input is empty. Say what the agent should do.")
    if len(text) > MAX_INPUT_CHARACTERS:
        raise InvalidArguments(
            f"The input may have {MAX_INPUT_CHARACTERS} characters. Put it in a file instead."
        )
    return Message("user", (Text(text), *images) if text else tuple(images))
