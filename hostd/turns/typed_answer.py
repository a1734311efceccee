"""Reads a turn's answer as JSON that fits the schema which its client gave."""

import json
import re
from collections.abc import Mapping
from typing import Any

from runtime_bridge import HostError, Message, Text

from ..json_schema import MAX_NESTING, mismatches
from ..wire import decode_line, nests_deeper
from .instructions import prompt

MAX_CORRECTIONS = 2

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


class TypedAnswer:
    """A turn's `output_schema`, and the answer that fits it, once there is one."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self.schema = schema
        self.value: Any = None
        self.corrections = 0

    @property
    def instructions(self) -> str:
        return prompt("output-schema").format(schema=json.dumps(self.schema, ensure_ascii=False))

    async def correction(self, answer: str) -> Message | None:
        """Take an answer, or return the message that asks for another. The third time, raise."""
        if not (problem := await self._take(answer.strip())):
            return None
        if self.corrections == MAX_CORRECTIONS:
            raise HostError(
                f"The answer did not fit output_schema in {MAX_CORRECTIONS + 1} tries: {problem}."
                " Simplify the schema, or choose another model.",
                kind="invalid_output",
            )
        self.corrections += 1
        text = f"That answer cannot be used: {problem}.\n\n{self.instructions}"
        return Message("user", (Text(text),), source="hostd/output-schema")

    async def _take(self, answer: str) -> str:
        fenced = _FENCED.fullmatch(answer)
        try:
            self.value = decode_line(fenced[1] if fenced else answer)
        except ValueError as error:
            return f"it is not JSON ({error})"
        if nests_deeper([self.value], MAX_NESTING):
            return f"it nests more than {MAX_NESTING} deep"
        return await mismatches(self.schema, self.value)
