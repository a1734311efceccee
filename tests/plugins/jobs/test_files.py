import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from hostd_jobs.files import JobReader
from hostd_jobs.spec import JobSpec, Schedule
from runtime_bridge import InvalidArguments

read_jobs = JobReader("/here").read
tasks = st.text('ab,;"\n\u2028 é#', min_size=1).map(str.strip).filter(bool)


@given(
    st.lists(tasks, min_size=1, max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_csv_and_json_lines_read_alike_however_they_are_saved(texts, delimiter, encoding):
    expected = [{"task": text, "cwd": "/w", "idempotent": True} for text in texts]
    sheet = io.StringIO()
    rows = [["Task", " CWD", "Idempotent", "Ref"], *([text, "/w", "TRUE", ""] for text in texts)]
    csv.writer(sheet, delimiter=delimiter).writerows(rows)
    lines = "\r\n\r\n# a comment\r\n".join(json.dumps(job, ensure_ascii=False) for job in expected)
    for text in (sheet.getvalue(), lines):
        assert read_jobs(text.encode(encoding), "file") == expected


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"task": "a"}\n{"task": ', "line 2: write one whole JSON object"),
        (b'{"task": "a", "folder": "/"}', "line 1: folder: Extra inputs"),
        (b"task\nfix it, then test", "line 2: a cell has no column"),
        (b'```json\n{"task": "a"}\n```', "Markdown code block"),
        (b"name,cwd\na,/", "one of them `task`"),
        (b"task\ncaf\xe9", "line 2: this is not UTF-8"),
        (b'{"task": "a", "repo": "https://me:secret@example.com/r"}', "credentials out of repo"),
        (b'{"task": "a", "repo": "--upload-pack=x"}', "repo: it is empty, or has a form"),
        (b"task,repo\na,/r\nb,", "line 3: it names no cwd or repo"),
        (b"\n", "holds no job"),
        pytest.param(b"task\n" + b"a\n" * 10_001, "more than 10,000", id="too many"),
        (b"task,output_schema\na,schema.json", "line 2: write the output_schema itself"),
    ],
)
def test_a_wrong_file_names_its_line_and_cause(data, cause):
    with pytest.raises(InvalidArguments, match=cause) as raised:
        read_jobs(data, "file")
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("cron", ["0 3 * *", "0 3 1 * mon", "61 3 * * *", "0 3 L * *"])
def test_a_cron_that_the_back_ends_would_read_differently_is_refused(cron):
    with pytest.raises(ValidationError):
        Schedule(name="n", cron=cron, job=JobSpec(task="t", cwd="/"))


@pytest.mark.parametrize(
    ("given", "sent"), [("1-7", "0,1,2,3,4,5,6"), ("Fri-Sun", "0,5,6"), ("*", "*")]
)
def test_temporal_gets_weekdays_that_it_cannot_misread(given, sent):
    schedule = Schedule(name="n", cron=f"0 3 * * {given}", job=JobSpec(task="t", cwd="/"))
    assert schedule.with_weekdays_listed() == f"0 3 * * {sent}"
