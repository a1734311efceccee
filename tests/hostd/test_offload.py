import asyncio
import os
import time

import anyio
import pytest

from hostd import json_schema
from hostd.offload import in_process
from hostd.slices import sliced
from runtime_bridge import HostError


async def test_a_function_runs_in_another_process_and_its_errors_come_back(host):
    assert await in_process(os.getpid) != os.getpid()
    with pytest.raises(ZeroDivisionError):
        await in_process(divmod, 1, 0)
    with pytest.raises(HostError):
        await in_process(os._exit, 3)


async def test_the_process_ends_when_its_caller_leaves(host):
    async def processes():
        return (await host.call("host.resources"))["counts"].get("process", 0)

    before = await processes()
    async with anyio.create_task_group() as waiting:
        waiting.start_soon(in_process, time.sleep, 3_600)
        while await processes() == before:
            pass
        waiting.cancel_scope.cancel()
    assert await processes() == before


async def test_sliced_work_lets_others_run_and_stops_when_cancelled():
    with anyio.CancelScope() as scope:
        asyncio.get_running_loop().call_soon(scope.cancel)
        async for _ in sliced(iter(int, 1)):
            pass
    assert scope.cancelled_caught


@pytest.mark.slow
async def test_a_long_command_is_judged_as_a_short_one_is(host):
    await host.call("policy.set", text='rules = [{command = "git push", decision = "deny"}]')
    for last, decision in (("git push", "deny"), ("git status", "allow")):
        verdict = await host.call("policy.check", command="true && " * 2_000 + last)
        assert verdict["decision"] == decision


async def test_a_schema_whose_pattern_backtracks_does_not_hold_the_host(host, monkeypatch):
    schema = {"pattern": "^(a+)+$"}
    assert await json_schema.mismatches(schema, "aaa") == ""
    monkeypatch.setattr(json_schema, "MAX_SECONDS", 0.1)
    assert await json_schema.mismatches(schema, "a" * 99 + "b")
