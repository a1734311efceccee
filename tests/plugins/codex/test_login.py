"""The user's own Codex login. The scripted model stands in for OpenAI, and for any proxy."""

import base64
import json
from pathlib import Path

import pytest

from hostd.testing import Call, Fail, Say, ScratchHost
from runtime_bridge import Message, ModelResponse, Provider, Text
from tests.runtimes import codex_harness
from tests.runtimes.codex_harness import patch
from tests.runtimes.processes import programs

pytestmark = pytest.mark.timeout(300)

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
def login_host(tmp_path, model, codex_files):
    """Makes a Host with no provider of its own."""

    def make(settings="", command=None, *, local=True):
        host = ScratchHost(tmp_path, model)
        config = codex_harness.config(model, settings, command)
        config += f"[plugins.local]\nenabled = {json.dumps(local)}\n"
        (host.home / "config.toml").write_text(f'runtime = "codex"\n{config}')
        return host

    return make


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*")}


@pytest.mark.slow
async def test_a_login_serves_turns_under_the_gate_and_its_files_stay(
    login_host, model, codex_files
):
    (codex_files / "auth.json").write_text(json.dumps({"OPENAI_API_KEY": KEY}))
    before = snapshot(codex_files)
    model.script(
        Call("shell", {"command": "env; cat ~/.codex/auth.json; echo $((4000 + 711))"}),
        patch("*** Add File: a", "+x"),
        patch("*** Add File: ../b", "+x"),
        Say("Done.", reasoning="Hm."),
        Say("Yes.", input_tokens=9),
    )
    async with login_host() as host:
        result = await host.run("Go.", session := await host.session(approvals="deny"))
        assert (result["error"], result["text"]) == (None, "Done.")
        assert (await host.run("Sure?", session))["usage"]["input_tokens"] == 9
        cards = await host.events(session, "tool.finished")
        assert KEY not in str(programs())
        kept = (path for path in host.home.rglob("*") if path.is_file() and not path.is_symlink())
        assert [path for path in kept if KEY.encode() in path.read_bytes()] == []

    assert [card["status"] for card in cards] == ["completed", "completed", "denied"]
    assert [(host.workspace / name).exists() for name in ("a", "../b")] == [True, False]
    request = model.requests[-1]
    assert request.headers["authorization"] == f"Bearer {KEY}"
    assert "4711" in request.text
    assert KEY not in request.text
    assert "exec_command" not in request.tools
    assert snapshot(codex_files) == before


@pytest.mark.slow
async def test_a_token_that_codex_renewed_is_taken_and_an_expired_one_is_named(
    login_host, model, codex_files, without_namespaces
):
    def renew(request):
        (codex_files / "auth.json").write_text(json.dumps(chatgpt("second")))
        return Fail(401)

    (codex_files / "auth.json").write_text(json.dumps(chatgpt("first")))
    model.script(renew, patch("*** Add File: a", "+x", tool="hostd_patch"), Fail(401))
    async with login_host(command=without_namespaces) as host:
        result = await host.run("Hi.")
    sent = [request.headers["authorization"] for request in model.requests]
    assert sent == [f"Bearer {token(name)}" for name in ("first", "second", "second")]
    assert result["error_kind"] == "auth"
    assert "codex login" in result["error"]
    assert "hostd_patch" in model.requests[0].tools, "Codex's own needs its sandbox"
    assert (host.workspace / "a").read_text() == "x\n"


@pytest.mark.slow
async def test_openais_errors_keep_their_kind_and_their_words(login_host, model, codex_files):
    (codex_files / "auth.json").write_text(json.dumps({"OPENAI_API_KEY": KEY}))
    async with login_host(local=False) as host:
        for status, kind in ((429, "rate_limit"), (401, "auth")):
            model.default = Fail(status, "in so many words")
            result = await host.run("Hi.", await host.session(sandbox_mode="danger-full-access"))
            assert result["error_kind"] == kind
    assert "in so many words" in result["error"]


async def test_a_missing_or_damaged_login_is_named(login_host, codex_files):
    async with login_host("use_login = true") as host:
        assert "auth.json: there is none" in (await host.run("Hi."))["error"]
        (codex_files / "auth.json").write_text("{")
        assert "auth.json: it is not JSON. Run `codex login`." in (await host.run("Hi."))["error"]


@pytest.mark.slow
async def test_a_session_stays_with_what_answered_it(login_host, model, codex_files):
    auth, asked = codex_files / "auth.json", []

    class BuiltIn(Provider):
        async def complete(self, request, on_event):
            asked.append(request)
            return ModelResponse(Message("assistant", (Text("Built in."),)))

    async with login_host(local=False) as host:
        host.bridge().add_provider("local", BuiltIn())
        assert (await host.run("Go.", early := await host.session()))["text"] == "Built in."
        auth.write_text(json.dumps({"OPENAI_API_KEY": KEY}))
        model.script("By login.")
        assert (await host.run("Go.", early))["text"] == "Built in."
        assert (await host.run("Go.", late := await host.session()))["text"] == "By login."
        auth.unlink()
        assert (await host.run("Go.", late))["error_kind"] == "auth"
    assert len(asked) == 2


@pytest.mark.slow
async def test_a_patch_replaces_no_file_and_is_never_half_applied(login_host, model, codex_files):
    (codex_files / "auth.json").write_text(json.dumps({"OPENAI_API_KEY": KEY}))
    update = "@@", "-a", "+new"
    model.script(
        patch("*** Add File: b", "+new"),
        patch("*** Update File: a", "*** Move to: b", *update),
        patch("*** Update File: a", *update, "*** Add File: b/inside", "+new"),
        patch("*** Add File: c", "+c", "*** Add File: d", "+d", tool="hostd_patch"),
        "Done.",
    )
    async with login_host() as host:
        for name in "ab":
            (host.workspace / name).write_text(f"{name}\n")
        assert (await host.run("Go."))["text"] == "Done."
    assert [(host.workspace / name).read_text() for name in "ab"] == ["a\n", "b\n"]
    assert [(host.workspace / name).read_text() for name in "cd"] == ["c\n", "d\n"]
    assert "hostd_patch" in model.requests[0].tools
