"""Reads a batch of jobs from JSON lines, or from CSV with a header row."""

import csv
import io
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import webencodings
from pydantic import ValidationError

from hostd.client import UsageError, read_schema

from ..spec import JobSpec

MAX_BYTES = 32 << 20

_PLACES = {"cwd", "repo"}


def read_jobs(data: bytes, name: str) -> list[dict[str, Any]]:
    """Every job, or an error that names the first line that is wrong."""
    if len(data) > MAX_BYTES:
        raise UsageError(f"{name} is larger than {MAX_BYTES >> 20} MiB. Split it.")
    try:
        text = re.sub(r"\r\n?", "\n", webencodings.decode(data, "utf-8", "strict")[0])
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{name}, line {line}: this is not UTF-8. Save it as UTF-8.") from None
    first = next((line for _, line in _content_lines(text)), "")
    if first.startswith("```"):
        raise UsageError(f"{name} is a Markdown code block. Remove the lines that start with ```.")
    if first.startswith("["):
        raise UsageError(f"{name} holds a JSON array. Put one job on each line: jq -c '.[]'")
    rows = _json_rows(text, name) if first.startswith("{") else _csv_rows(text, name)
    if not (jobs := [checked(row, f"{name}, line {line}") for line, row in rows]):
        raise UsageError(f"{name} holds no job.")
    return jobs


def checked(given: dict[str, Any], where: str) -> dict[str, Any]:
    """Validate one job. Its folder is relative to the current one, which is the default."""
    job = {name: value for name, value in given.items() if value not in ("", None)}
    if given.keys() & _PLACES and not job.keys() & _PLACES:  # a blank cell is not "here"
        raise UsageError(f"{where}: it names no cwd or repo. For the current folder, write a dot.")
    if "repo" not in job and isinstance(cwd := job.get("cwd", "."), str):
        job["cwd"] = _absolute(cwd)
    elif isinstance(repo := job.get("repo"), str) and repo.startswith((".", "~")):
        job["repo"] = _absolute(repo)
    if isinstance(schema_file := job.get("output_schema"), str):
        job["output_schema"] = read_schema(schema_file)
    try:
        return JobSpec.model_validate(job).model_dump(exclude_defaults=True)
    except ValidationError as error:
        reasons = [
            ": ".join([*map(str, each["loc"]), each["msg"].removeprefix("Value error, ")])
            for each in error.errors()
        ]
        known = ", ".join(JobSpec.model_fields)
        raise UsageError(f"{where}: {'; '.join(reasons)}. A job has: {known}.") from None


def _absolute(path: str) -> str:
    return str(Path(os.path.expanduser(path)).absolute())  # noqa: PTH111 (Path's raises for ~nobody)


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
            raise UsageError(f"{name}, line {number}: write one whole JSON object on each line.")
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
        raise UsageError(f"{name}, line {start + rows.line_num - 1}: {error}.") from None
