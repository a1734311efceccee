import os
import sys

import psutil
import pytest

from hostd.testing import Call

WAIT = {"wait_ms": 30_000}


async def test_a_command_is_written_to_read_and_stopped(bench):
    started = await bench.call("background_start", command="echo ready; cat", **WAIT)
    assert started == ("completed", "ready\n[running, with id 1]")
    assert (await bench.call("background_write", id=1, text="hi\n", **WAIT))[1].startswith("hi\n")
    assert (await bench.call("background_read", id=1, wait_ms=0))[1] == "[running, with id 1]"
    assert "ended" in (await bench.call("background_stop", id=1))[1]
    assert "has: none" in (await bench.call("background_read", id=1))[1]


async def test_its_exit_is_told_and_it_is_its_session_s_alone(bench, open_bench):
    await bench.call("background_start", command="read; exit 3", wait_ms=0)
    assert (await (await open_bench()).call("background_stop", id=1))[0] == "failed"
    assert await bench.call("background_write", id=1, text="\n", **WAIT) == (
        "completed",
        "[ended with exit code 3]",
    )


async def test_a_sandboxed_one_outlasts_its_turn(host, model):
    session = await host.session()
    model.script(Call("background_start", {"command": "cat", "wait_ms": 0}), "started")
    model.script(Call("background_write", {"id": 1, "text": "echo\n", **WAIT}), "written")
    await host.run("start", session)
    await host.run("write", session)
    assert model.requests[-1].tool_results[-1] == "echo\n[running, with id 1]"


@pytest.mark.parametrize("method", ["session.close", "plugin.unload"])
async def test_it_ends_with_its_session_or_its_plugin(bench, method):
    _, output = await bench.call("background_start", command="echo $$; exec sleep 300", **WAIT)
    process = psutil.Process(int(output.split()[0]))
    params = {"session_id": bench.session_id} if method == "session.close" else {"name": "tools"}
    await bench.host.call(method, **params)
    assert not process.is_running()


async def test_input_for_a_shell_is_under_the_rules(bench):
    rule = '[[rules]]\ncommand = ["touch"]\ndecision = "deny"\n'
    (bench.host.home / "policy.toml").write_text(rule)
    await bench.call("background_start", command="cat", wait_ms=0)
    assert (await bench.call("background_write", id=1, text="touch x\n"))[0] == "denied"
    assert (await bench.call("background_write", id=1, text="tou", wait_ms=0))[0] == "completed"
    assert (await bench.call("background_write", id=1, text="ch x\n"))[0] == "denied"


async def test_a_read_in_the_middle_of_a_line_splits_no_character_and_no_secret(host):
    session = await host.session(env={"PATH": os.defpath, "MY_TOKEN": "opensesame-123456"})

    async def call(name, **arguments):
        tool = {"name": f"background_{name}", "arguments": arguments | WAIT}
        return (await host.call("tool.call", session_id=session, **tool))["output"]

    pieces = ("opensesam", r"e-123456 \344\270", r"\255")
    output = await call("start", command="".join(f'printf "{each}"; read; ' for each in pieces))
    for _ in range(2):
        output += await call("write", id=1, text="\n")
    assert [part for part in ("opensesam", "123456", "中") if part in output] == ["中"]


async def test_one_read_waits_for_the_exit(bench):
    await bench.call("background_start", command="read; seq 2; sleep 0.1; echo 3", wait_ms=0)
    await bench.call("background_write", id=1, text="\n", wait_ms=0)
    _, output = await bench.call("background_read", id=1, until="exit", **WAIT)
    assert output.endswith("3\n[ended with exit code 0]")


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock", None])
@pytest.mark.slow
async def test_a_terminal_takes_input_an_interrupt_and_the_end_of_input(host, open_bench, backend):
    if backend:
        with (host.home / "config.toml").open("a") as config:
            config.write(f'\n[plugins.sandbox]\nbackend = "{backend}"\n')
        await host.call("plugin.reload", name="sandbox")
    bench = await open_bench(**{"sandbox_mode": "workspace-write"} if backend else {})
    await bench.call("background_start", command=[sys.executable, "-qS"], tty=True, **WAIT)
    for text, expected in (
        ("print(6*7)\n", "42\n"),
        ("print('go' * 2); __import__('time').sleep(300)\n", "gogo"),
        ("\x03", "KeyboardInterrupt"),
        ("\x04", "[ended"),
    ):
        _, output = await bench.call("background_write", id=1, text=text, **WAIT)
        while expected not in output:
            status, more = await bench.call("background_read", id=1, **WAIT)
            assert status == "completed", output
            output += more


async def test_a_server_is_listed_keeps_the_host_busy_and_can_be_stopped(host, model, open_bench):
    bench = await open_bench(sandbox_mode="workspace-write")
    argv = [sys.executable, "-S", "-m", "http.server", "0"]
    _, output = await bench.call("background_start", command=argv, **WAIT)
    [listed] = (await host.call("background.list"))["commands"]
    assert f"http://127.0.0.1:{listed['ports'][0]}" in output
    assert (listed["session_id"], listed["id"]) == (bench.session_id, 1)
    assert (await host.call("background.list", session_id="other"))["commands"] == []
    assert (await host.call("host.info"))["busy"]

    await host.call("background.stop", id=1)
    model.script("one", "two")
    for _ in range(2):
        await host.run("go on", bench.session_id)
    assert not (await host.call("host.info"))["busy"]
    assert str(model.requests[-1].body).count("Background command 1 was stopped") == 1


async def test_after_a_reload_the_model_hears_of_the_end_and_the_id_is_not_reused(bench):
    await bench.call("background_start", command="cat", wait_ms=0)
    await bench.host.call("plugin.reload", name="tools")
    assert "Background command 1 ended" in (await bench.call("shell", command="true"))[1]
    _, output = await bench.call("background_start", command="cat", wait_ms=0)
    assert output == "[running, with id 2]"
