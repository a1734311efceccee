"""The index is derived: whatever happens to it or to the files, answers follow the files."""

import json
import random
import shutil
from collections import Counter
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from hostd.audit import chain
from hostd.audit.index import AuditIndex
from hostd.audit.query import Filter
from hostd.client import RpcError

DAYS = ("2030-01-30", "2030-01-31")


@pytest.fixture
def index(tmp_path, host):
    """The Host is there to start worker processes."""
    (folder := tmp_path / "audit").mkdir()
    rng, link = random.Random(1), chain.ChainLink()
    for day in DAYS:
        with (folder / f"{day}.jsonl").open("wb") as file:
            for minute in range(0, 300, 4):
                record = {
                    "time": f"{day}T{minute // 60:02}:{minute % 60:02}:00.000Z",
                    "kind": rng.choice(["action", "connection", "turn"]),
                    "call_id": f"{day} {minute}",
                    "agent": rng.choice(["a", "b"]),
                    "host": rng.choice(["a.example", "b.example", "[::1]"]),
                    "decision": rng.choice(["allow", "deny"]),
                    "by": rng.choice(["pid 1", "studio", "\ud800"]),
                    "input_tokens": minute,
                }
                line, link = chain.seal(record, link)
                file.write(line)
    return AuditIndex(folder, tmp_path / "indexes/audit.sqlite")


def stored(index):
    files = sorted(index._folder.glob("*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]


async def agrees(index, wanted=Filter()):  # noqa: B008
    expected = [record for record in stored(index) if wanted.matches(record)]
    assert (await index.page(wanted, 1_000))["records"] == expected
    summary = await index.summary(wanted)
    assert summary["kinds"] == Counter(record["kind"] for record in expected)
    tokens = sum(record["input_tokens"] for record in expected if record["kind"] == "turn")
    assert sum(day["input_tokens"] for day in summary["usage"]) == tokens


async def test_any_filter_gives_what_reading_every_record_gives(index):
    rng = random.Random(2)
    globs = [("agent", "a"), ("host", "*.example"), ("host", "[!a]*"), ("by", "pid *")]
    globs += [("by", "\ud800"), ("decision", "deny"), ("call_id", "*0"), ("tool", "")]
    times = [
        f"{d}T0{h}:{m}:00.000Z"
        for d in DAYS
        for h in (0, 2)
        for m in ("00", "08", "20", "30", "56")
    ]
    for _ in range(80):
        since, until = rng.choice(["", DAYS[1], *times]), rng.choice(["~", f"{DAYS[0]}~", *times])
        await agrees(index, Filter(rng.sample(globs, rng.randrange(3)), "", since, until))


async def test_pages_miss_nothing_in_either_direction(index):
    page = await index.page(Filter(after=70), 10)
    assert ([record["seq"] for record in page["records"]], page["more"]) == ([*range(71, 81)], True)
    page = await index.page(Filter(before=4), 10, newest_first=True)
    assert ([record["seq"] for record in page["records"]], page["more"]) == ([3, 2, 1], False)


async def test_it_follows_files_that_are_cut_edited_and_removed(index):
    first, second = sorted(index._folder.glob("*.jsonl"))
    lines = second.read_bytes().splitlines(keepends=True)
    for content in (lines[:20], lines[:40], lines[1:50], lines[:30]):
        await agrees(index)
        second.write_bytes(b"".join(content))
    second.write_bytes(second.read_bytes().replace(b'"turn"', b'"nurt"'))
    await agrees(index)
    first.unlink()
    await agrees(index)


async def test_a_half_written_record_is_found_once_it_is_whole(index):
    file = max(index._folder.glob("*.jsonl"))
    whole = file.read_bytes()
    file.write_bytes(whole[:-30])
    assert (await index.summary(Filter()))["records"] == 149
    file.write_bytes(whole)
    await agrees(index)


async def test_a_damaged_or_missing_index_is_built_again(index):
    await agrees(index)
    index.path.write_bytes(b"garbage" * 1_000)
    await agrees(index)
    shutil.rmtree(index.path.parent)
    await agrees(index)
    assert index.problem is None


async def test_without_room_for_an_index_queries_still_answer_and_say_so(index):
    index.path.parent.write_text("not a folder")
    await agrees(index)
    assert index.problem
    index.path.parent.unlink()
    await agrees(index)
    assert index.problem is None


async def test_large_work_in_a_process_gives_the_same_answers(index, monkeypatch):
    monkeypatch.setattr("hostd.derived._PYTHON_SECONDS", -1)
    await agrees(index, Filter([("agent", "a")], since=f"{DAYS[0]}T01:10:00.000Z"))


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "America/St_Johns", "America/Noronha"])
async def test_days_are_those_of_the_time_zone(index, zone):
    expected = Counter()
    for record in stored(index):
        day = datetime.fromisoformat(record["time"]).astimezone(ZoneInfo(zone)).date()
        expected[str(day), record["agent"]] += record["input_tokens"] * (record["kind"] == "turn")
    usage = (await index.summary(Filter(), ZoneInfo(zone)))["usage"]
    assert Counter({(use["day"], use["agent"]): use["input_tokens"] for use in usage}) == expected


async def test_text_is_found_as_a_person_reads_it_and_a_secret_by_its_name(host):
    audit = await host.bridge().require("audit")
    audit.record("action", command='touch "a b"\tC:\\É')
    audit.record("action", command=["rm", "c d"])
    audit.record("request", method="PUT", host="a.test", path="/x", secrets=["KEY_2", "KEY"])
    audit.record("request", secrets=["KEY_2"])
    texts = ['touch "a b"', "\tc:\\é", "rm c d", "rm 'c d'", "put a.test/x", '"method":"PUT"']
    for wanted in [*({"text": text} for text in texts), {"secret": "KEY"}]:
        assert len((await host.call("audit.query", **wanted))["records"]) == 1, wanted
    assert (await host.call("audit.query", text='touch "b a"'))["records"] == []


async def test_the_methods_filter_by_who_allowed_and_by_day(host):
    audit = await host.bridge().require("audit")
    for by in ("studio", "pid 1", "studio"):
        audit.record("action", by=by, answer="allow", agent="a")
    [first, _] = (await host.call("audit.query", by="stu*"))["records"]
    [use] = (await host.call("audit.summary", by="studio", day=first["time"][:10]))["usage"]
    assert (use["agent"], use["asked"]) == ("a", 2)
    assert (await host.call("audit.summary", day="2001-01-01"))["records"] == 0
    for zone in ("Pacific/Kiritimati", "Pacific/Pago_Pago", "Asia/Calcutta"):
        day = str(datetime.fromisoformat(first["time"]).astimezone(ZoneInfo(zone)).date())
        assert first in (await host.call("audit.query", day=day, time_zone=zone))["records"]
    for wrong in ({"day": "yesterday"}, {"time_zone": "../x"}, {"time_zone": "Europe"}):
        with pytest.raises(RpcError) as refused:
            await host.call("audit.query", **wrong)
        assert refused.value.kind == "invalid_params"
