"""The user's own Codex login. The scripted model stands in for OpenAI, and for any proxy."""

import base64
import json
from pathlib import Path

import pytest

from hostd.testing import Call, Fail, Say, ScratchHost
from tests.runtimes import codex_harness
from tests.runtimes.processes import programs

KEY = "sk-login-0123456789abcdef"


def token(name):
    claims = {"email": "a@example.com", "https://api.openai.com/auth": {"chatgpt_plan_type": "pro"}}
    payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
    return f"e30.{payload}.{name}"


def chatgpt(name):
    return {"tokens": {"access_token": token(name), "account_id": "a1", "refresh_token": "once"}}


@pytest.fixture
def codex_files(model, monkeypatch):
    origin = model.url.removesuffix("/v1")
    monkeypatch.setenv("HTTPS_PROXY", origin)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    (folder := Path.home() / ".codex").mkdir()
    (folder / "config.toml").write_text(
        f'model = "gpt-5.5"\nopenai_base_url = "{model.url}"\nchatgpt_base_url = "{origin}"\n'
    )
    return folder


@pytest.fixture
async def host(anyio_backend, tmp_path, model, codex_files):
    """With no provider of its own."""
    host = ScratchHost(tmp_path, model)
    (host.home / "config.toml").write_text(f'runtime = "codex"\n{codex_harness.config(model)}')
    async with host:
        yield host


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("saved", "secret"),
    [({"OPENAI_API_KEY": KEY}, KEY), (chatgpt("first"), token("first"))],
    ids=["key", "chatgpt"],
)
async def test_a_login_serves_turns_and_its_files_stay_as_they_are(
    host, model, codex_files, saved, secret
):
    (codex_files / "auth.json").write_text(json.dumps(saved))
    before, session = snapshot(codex_files), await host.session()
    look = Call("shell", {"command": "env; cat ~/.codex/auth.json; echo $((4000 + 711))"})
    model.script(look, Say("Done.", reasoning="Hm.", input_tokens=7), Say("Yes.", input_tokens=9))
    result = await host.run("Go.", session)
    assert (result["error"], result["text"]) == (None, "Done.")
    assert (await host.run("Sure?", session))["usage"]["input_tokens"] == 9

    request = model.requests[-1]
    assert request.headers["authorization"] == f"Bearer {secret}"
    assert "4711" in request.text
    assert "exec_command" not in request.tools
    assert secret not in request.text + str(programs())
    assert snapshot(codex_files) == before
    kept = (path for path in host.home.rglob("*") if path.is_file() and not path.is_symlink())
    assert [path for path in kept if secret.encode() in path.read_bytes()] == []


async def test_an_expired_login_is_not_renewed_but_a_newer_one_is_taken(host, model, codex_files):
    (codex_files / "auth.json").write_text(json.dumps(chatgpt("first")))
    model.script(Fail(401), "Hello.")
    result = await host.run("Hi.")
    assert result["error_kind"] == "auth"
    assert "codex login" in result["error"]
    (codex_files / "auth.json").write_text(json.dumps(chatgpt("second")))
    assert (await host.run("Hi."))["text"] == "Hello."
    assert model.requests[-1].headers["authorization"] == f"Bearer {token('second')}"


async def test_under_a_login_patches_pass_the_gate_too(host, model, codex_files, tmp_path):
    (codex_files / "auth.json").write_text(json.dumps({"OPENAI_API_KEY": KEY}))
    patches = (
        f"*** Begin Patch\n*** Add File: {name}\n+x\n*** End Patch" for name in ("a", "../b")
    )
    model.script(*(Call("apply_patch", {"input": patch}) for patch in patches), "Done.")
    await host.run("Go.", session := await host.session(approvals="deny"))
    cards = await host.events(session, "tool.finished")
    assert [card["status"] for card in cards] == ["completed", "denied"]
    assert (host.workspace / "a").exists()
    assert not (tmp_path / "b").exists()


async def test_a_damaged_login_is_named(host, codex_files):
    (codex_files / "auth.json").write_text("{")
    assert "auth.json: it is not JSON. Run `codex login`." in (await host.run("Hi."))["error"]


async def test_hostds_provider_comes_before_the_login(codex_host, model, codex_files):
    (codex_files / "auth.json").write_text(json.dumps({"OPENAI_API_KEY": KEY}))
    model.script("Hello.")
    async with codex_host() as host:
        assert (await host.run("Hi."))["text"] == "Hello."
    assert "authorization" not in model.requests[0].headers
