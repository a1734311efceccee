"""The whole way: a real Host, its children, and llama.cpp serving the tiny model."""

import sys
from threading import Event

import anyio
import psutil
import pytest

from hostd.testing import ScratchHost
from hostd_local.presets import DEFAULT, simplified
from hostd_local.provider import LocalProvider, Settings, hub_variables
from runtime_bridge import (
    HostError,
    Message,
    ModelError,
    ModelRequest,
    ModelRoute,
    Progress,
    Text,
    ToolSpec,
)


@pytest.fixture
def env(hub, tmp_path):
    return {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url, "OPENAI_API_KEY": "sk-private"}


async def provider_on(host, **settings):
    bridge = host.bridge()
    return LocalProvider(bridge, await bridge.require("models"), Settings(threads=1, **settings))


def route(name, env):
    return ModelRoute("local", "local", str(name), env=env, max_output_tokens=4)


async def ask(provider, name, env, on_delta=lambda delta: None):
    request = ModelRequest(route(name, env), "", [Message("user", (Text("Hi"),))])
    return (await provider.complete(request, on_delta)).message.text


def children(program):
    found = []
    for process in psutil.Process().children(recursive=True):
        try:
            if f"hostd_local.child.{program}" in process.cmdline():
                found.append(process)
        except psutil.Error:
            continue
    return found


async def until_none_run(host):
    with anyio.fail_after(30):
        while (await host.counts()).get("process"):
            await anyio.lowlevel.checkpoint()


@pytest.mark.slow
async def test_the_default_is_downloaded_converted_served_and_restarted(
    host, hub, tiny, env, monkeypatch
):
    monkeypatch.setenv("LANGSMITH_API_KEY", "private")
    hub.repositories[DEFAULT.repository] = tiny.files
    provider, deltas = await provider_on(host), []
    info = await provider.describe(route("", env))
    assert "3.4 GB" in info.consent
    assert "is small" in info.notice
    assert hub.downloads == []

    assert await ask(provider, "", env, deltas.append)
    stages = [delta.label.split()[0] for delta in deltas if isinstance(delta, Progress)]
    assert list(dict.fromkeys(stages)) == ["Downloading", "Converting", "Loading", "Reading"]
    assert (await provider.describe(route("", env))).consent is None

    [server] = children("serve")
    assert not {"OPENAI_API_KEY", "LANGSMITH_API_KEY"} & set(server.environ())
    server.kill()
    await until_none_run(host)
    async with anyio.create_task_group() as group:
        for _ in range(2):
            group.start_soon(ask, provider, "", env)
    assert len(children("serve")) == 1
    assert len(hub.downloads) == len(tiny.files)


@pytest.mark.slow
async def test_a_turn_runs_on_a_file_whose_server_stops_when_idle(tmp_path, model, tiny):
    config = "model_max_output_tokens = 4\n[plugins.local]\nidle_seconds = 0.001\nthreads = 1"
    async with ScratchHost(tmp_path, model, config) as host:
        session = await host.session(model=f"local:{tiny.gguf}")
        await host.run("Hi", session)
        answers = [e for e in await host.events(session, "message") if e["role"] == "assistant"]
        assert answers[0]["text"]
        await until_none_run(host)


async def test_cancelling_ends_the_download(host, hub, env):
    released = Event()
    hub.repositories["o/r"] = {"m.gguf": bytes(1000)}
    hub.send = lambda name, body, stream: stream.write(body[:500]) and released.wait(30)
    provider = await provider_on(host)
    try:
        with anyio.CancelScope() as scope:
            await ask(provider, "o/r", env, lambda delta: delta.done and scope.cancel())
        assert scope.cancelled_caught
        assert children("fetch") == []
    finally:
        released.set()


async def test_a_server_that_cannot_start_has_its_last_words_quoted(host, tmp_path, env):
    provider, path = await provider_on(host), tmp_path / "page.gguf"
    with pytest.raises(ModelError, match="no model file at"):
        await ask(provider, path, env)
    path.write_text("<html>Not found</html>")
    with pytest.raises(ModelError, match=r"(?s)could not load .*invalid magic"):
        await ask(provider, path, env)
    assert children("serve") == []


async def test_a_missing_extra_names_the_command_that_adds_it(host, env, monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(HostError, match=r"pip install '\.\[local\]'"):
        await (await provider_on(host)).describe(route("", env))


def test_a_download_gets_no_secret_but_the_hubs():
    given = {"HOME": "/h", "HF_TOKEN": "a", "HOMEBREW_GITHUB_API_TOKEN": "b", "HTTPS_PROXY": "p"}
    assert given.keys() - hub_variables(given).keys() == {"HOMEBREW_GITHUB_API_TOKEN"}


def test_a_small_model_is_offered_only_required_arguments():
    properties = {"command": {"anyOf": [{"type": "string"}, {"type": "array"}]}, "cwd": {}}
    tool = ToolSpec("shell", "", {"properties": properties, "required": ["command"]})
    assert simplified(tool).input_schema["properties"] == {"command": {"type": "string"}}


async def test_a_bug_in_the_servers_program_is_not_blamed_on_the_model(
    host, tiny, env, monkeypatch
):
    monkeypatch.setattr("hostd_local.server.asdict", lambda options: {})
    with pytest.raises(HostError, match="KeyError") as failure:
        await ask(await provider_on(host), tiny.gguf, env)
    assert failure.value.kind == "internal"
