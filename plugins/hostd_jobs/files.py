"""Reads a batch of jobs from JSON lines, or from CSV with a header row."""

import csv
import io
import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import webencodings
from pydantic import ValidationError

from runtime_bridge import InvalidArguments, explain

from .spec import MAX_BATCH, JobSpec

MAX_BYTES = 32 << 20

_PLACES = {"cwd", "repo"}


@dataclass(frozen=True, slots=True)
class JobReader:
    """Turns what a user wrote into jobs. It raises `InvalidArguments` for what is wrong."""

    folder: str | None
    """The default folder, which relative paths start from."""
    read_schema: Callable[[str], dict[str, Any]] | None = None
    """Without it, an `output_schema` cannot be a path."""

    def read(self, data: bytes, name: str) -> list[dict[str, Any]]:
        """Every job, or an error that names the first line that is wrong."""
        rows = list(islice(_rows(data, name), MAX_BATCH + 1))
        if not rows:
            raise InvalidArguments(f"{name} holds no job.")
        if len(rows) > MAX_BATCH:
            raise InvalidArguments(f"{name} holds more than {MAX_BATCH:,} jobs. Split it.")
        return [self.checked(row, f"{name}, line {line}") for line, row in rows]

    def checked(self, given: dict[str, Any], where: str) -> dict[str, Any]:
        """Validate one job."""
        job = {name: value for name, value in given.items() if value not in ("", None)}
        if given.keys() & _PLACES and not job.keys() & _PLACES:  # a blank cell is not "here"
            raise InvalidArguments(
                f"{where}: it names no cwd or repo. For the current folder, write a dot."
            )
        if "repo" not in job and isinstance(cwd := job.get("cwd", "."), str):
            job["cwd"] = self._absolute(cwd, where)
        elif isinstance(repo := job.get("repo"), str) and repo.startswith((".", "~")):
            job["repo"] = self._absolute(repo, where)
        if isinstance(schema := job.get("output_schema"), str):
            job["output_schema"] = self._schema(schema, where)
        try:
            return JobSpec.model_validate(job).model_dump(exclude_defaults=True)
        except ValidationError as error:
            known = ", ".join(JobSpec.model_fields)
            raise InvalidArguments(f"{where}: {explain(error)}. A job has: {known}.") from None

    def _absolute(self, given: str, where: str) -> str:
        path = Path(os.path.expanduser(given))  # noqa: PTH111 (Path's raises for ~nobody)
        if path.is_absolute():
            return str(path)
        if self.folder is None:
            raise InvalidArguments(f"{where}: it has no absolute cwd. Choose a folder for it.")
        return str(Path(self.folder, path).absolute())

    def _schema(self, given: str, where: str) -> object:
        if self.read_schema and not given.startswith("{"):
            return self.read_schema(given)
        try:
            return json.loads(given)
        except (ValueError, RecursionError):
            raise InvalidArguments(f"{where}: write the output_schema itself, as JSON.") from None


def _rows(data: bytes, name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    if len(data) > MAX_BYTES:
        raise InvalidArguments(f"{name} is larger than {MAX_BYTES >> 20} MiB. Split it.")
    try:
        text = re.sub(r"\r\n?", "\n", webencodings.decode(data, "utf-8", "strict")[0])
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidArguments(
            f"{name}, line {line}: this is not UTF-8. Save it as UTF-8."
        ) from None
    first = next((line for _, line in _content_lines(text)), "")
    if first.startswith("```"):
        raise InvalidArguments(
            f"{name} is a Markdown code block. Remove the lines that start with ```."
        )
    if first.startswith("["):
        raise InvalidArguments(f"{name} holds a JSON array. Put one job on each line: jq -c '.[]'")
    return _json_rows(text, name) if first.startswith("{") else _csv_rows(text, name)


def _content_lines(text: str) -> Iterator[tuple[int, str]]:
    lines = enumerate(map(str.strip, text.split("\n")), 1)
    return ((number, line) for number, line in lines if line and not line.startswith(("#", "//")))


def _json_rows(text: str, name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in _content_lines(text):
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise InvalidArguments(
                f"{name}, line {number}: write one whole JSON object on each line."
            )
        yield number, {key.strip().lower(): value for key, value in row.items()}


def _csv_rows(text: str, name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    start, top = next(
        ((n, line) for n, line in _content_lines(text) if not line.startswith("sep=")), (1, "")
    )
    lines = io.StringIO("\n".join(text.split("\n")[start - 1 :]))
    rows = csv.reader(
        lines, delimiter=max(",;\t|", key=top.count), strict=True, skipinitialspace=True
    )
    try:
        names = ["_".join(cell.lower().split()) for cell in next(rows, [])]
        if top and ("task" not in names or len(named := [*filter(None, names)]) > len({*named})):
            raise csv.Error("the first row must name each column once, and one of them `task`")
        for row in ([cell.strip() for cell in row] for row in rows):
            if any(cell for i, cell in enumerate(row) if i >= len(names) or not names[i]):
                raise csv.Error("a cell has no column; put a task with commas in double quotes")
            if any(row):
                yield start + rows.line_num - 1, dict(zip(names, row, strict=False))
    except csv.Error as error:
        raise InvalidArguments(f"{name}, line {start + rows.line_num - 1}: {error}.") from None
