import base64
import itertools
import json
import os
import random
import re
import textwrap
from pathlib import Path

import anyio
import pytest
import structlog.testing
from hypothesis import given
from hypothesis import strategies as st

from hostd.gate.known_secrets import secrets_in
from hostd.sessions.masking import Mask, MaskedStream
from hostd.testing import Call
from runtime_bridge import ToolDelta, ToolFinished, ToolStarted, Verdict, hookimpl

SECRET = "s3cr3t-value-0123456789"
ENV = {"PATH": "/usr/bin:/bin", "DEPLOY_TOKEN": SECRET}
MASK = "[masked:DEPLOY_TOKEN]"


@given(
    st.lists(st.sampled_from(["a", "b", "ab", "abab", "c", "ababcabc", "cabcabca"]), max_size=20)
)
def test_no_way_of_cutting_a_stream_shows_a_secret(chunks):
    secrets = {"ababcabc": "X", "cabcabca": "Y"}
    stream = MaskedStream(mask := Mask(secrets))
    shown = "".join([*map(stream.feed, chunks), stream.finish()])
    assert not any(secret in shown for secret in secrets)
    assert shown == mask("".join(chunks))


def test_a_secret_that_a_truncation_marker_cuts_in_two_is_masked():
    text = f"x {SECRET[:12]}\n[... 5 characters omitted ...]\n{SECRET[15:]} y"
    assert (
        Mask({SECRET: "DEPLOY_TOKEN"})(text)
        == f"x {MASK}\n[... 5 characters omitted ...]\n{MASK} y"
    )


@pytest.mark.parametrize("secret", [SECRET, f"-----BEGIN KEY-----\n{SECRET}\n-----END KEY-----"])
def test_a_cut_does_not_tell_a_right_guess_at_a_secret_from_a_wrong_one(secret):
    mask, cut = Mask({secret: "DEPLOY_TOKEN"}), "\n[... 5 characters omitted ...]\n"
    start = secret.index(SECRET)
    for at in range(start + 4, start + len(SECRET) - 4):
        right, wrong = secret[: at + 1], secret[:at] + "#"
        assert mask(right + cut) == mask(wrong + cut) == mask(mask(wrong + cut))
        assert mask.settled(right) == mask.settled(wrong)
        assert mask.cut_off(right) == mask.cut_off(wrong)
        assert mask(cut + secret[at - 1 :]) == mask(f"{cut}#{secret[at:]}")


@pytest.mark.parametrize(
    ("name", "value", "found"),
    [
        ("GH_TOKEN", "abc", ["abc"]),
        ("AWS_SECRET_ACCESS_KEY", "abc", ["abc"]),
        ("PGPASSWORD", "abc", ["abc"]),
        ("Authorization", "Bearer abc", ["abc"]),
        ("DATABASE_URL", "postgres://me:abc@db/x", ["abc"]),
        ("OPENAI_API_KEY_2", "abc", ["abc"]),
        ("secretKey", "abc", ["abc"]),
        ("REMOTE", f"https://{'t' * 30}@git.test/x", ["t" * 30]),
        ("REMOTE", "ssh://git@git.test/x", []),
        ("GIT_CONFIG_KEY_0", "core.editor", []),
        ("SSH_AUTH_SOCK", "/run/agent", []),
        ("GIT_AUTHOR_NAME", "abc", []),
        ("TOKENIZERS_PARALLELISM", "abc", []),
        ("PWD", "/no/such/folder", []),
    ],
)
def test_which_variables_look_secret(name, value, found):
    assert list(secrets_in(name, value)) == found


async def everything_seen(desk, model, **params):
    """By a subscriber, by the model, and on disk."""
    host, live = desk.host, []
    await host.client.subscribe(desk.session)
    await host.run("go", desk.session, env=ENV, **params)
    async for event in host.client.events(desk.session):
        live.append(event)
        if event["type"] == "turn.finished":
            break
    streamed = "".join(event["text"] for event in live if event["type"] == "tool.delta")
    stored = [file.read_text() for file in host.home.rglob("*.jsonl")]
    return streamed, str([streamed, live, stored, [request.body for request in model.requests]])


async def test_a_commands_output_is_masked_for_everyone(desk, model):
    await desk.host.call("credentials.set", name="STORED", value="kept-in-auth-json")
    line = 't=$(cat t); for n in 0 8 16; do printf %s "${t:n:8}"; sleep 0.02; done; cat kept'
    (desk.host.workspace / "t").write_text(SECRET)
    (desk.host.workspace / "kept").write_text(" kept-in-auth-json s3c")
    model.script(Call("shell", {"command": line}), "done")
    streamed, seen = await everything_seen(desk, model)
    assert streamed == f"{MASK} [masked:STORED] s3c"
    assert SECRET not in seen
    assert "kept-in-auth-json" not in seen


async def test_so_are_the_cards_of_an_outside_runtime(desk, model):
    async def runtime(turn):
        turn.emit(ToolStarted("1", "shell", {"command": f"login {SECRET}"}))
        for character in SECRET:
            turn.emit(ToolDelta("1", character))
        turn.emit(ToolFinished("1", "failed", SECRET, error=SECRET, details={"diff": SECRET}))

    desk.host.bridge().add_runtime("own", runtime)
    streamed, seen = await everything_seen(desk, model, runtime="own")
    assert (streamed, SECRET in seen) == (MASK, False)


async def test_a_patch_may_not_write_a_mask_and_its_diff_shows_no_secret(desk):
    file = desk.host.workspace / "settings"
    file.write_text(f"token={SECRET}\nport=1\n")
    await desk.open(env=ENV)
    update = "*** Begin Patch\n*** Update File: settings\n@@\n-port=1\n+{}\n*** End Patch"
    refused = await desk.call("apply_patch", input=update.format(f"copy={MASK}"))
    assert (refused["status"], "placeholder for a secret" in refused["output"]) == ("denied", True)
    await desk.call("apply_patch", input=update.format("port=2"))
    assert file.read_text() == f"token={SECRET}\nport=2\n"
    assert SECRET not in str(await desk.host.events(desk.session))


async def test_an_answer_that_would_store_a_secret_is_not_saved(desk):
    await desk.open(env=ENV)
    await desk.shell(f"echo {SECRET}", "allow_always", escalate=True)
    assert SECRET not in str(desk.asked)
    assert not (desk.host.home / "policy.toml").exists()


async def test_a_secret_that_arrives_during_a_turn_is_masked_from_the_next_call(desk, model):
    async def sign_in():
        await desk.host.call("credentials.set", name="LATE", value=SECRET)

    bridge = desk.host.bridge()
    bridge.add_tool("sign_in", sign_in)
    bridge.add_tool("leak", lambda: SECRET)
    model.script(Call("sign_in"), Call("leak"), "done")
    await desk.host.run("go", desk.session)
    assert (await desk.host.events(desk.session, "tool.finished"))[1]["output"] == "[masked:LATE]"


async def test_a_reason_that_quotes_a_secret_is_masked(desk, model):
    class Hooks:
        @hookimpl
        def hostd_verdict(self, action):
            return Verdict("ask", f"It runs {action.effects.command}.")

    desk.host.bridge().add_hooks(Hooks())
    await desk.open(env=ENV)
    model.script(Call("shell", {"command": f"echo {SECRET}"}), "done")
    async with desk.answering("deny"):
        await desk.host.run("go", desk.session)
    assert desk.asked[0]["reason"] == f"It runs echo {MASK}."
    model.script(Call("shell", {"command": f"echo {SECRET}"}), "done")
    turn = await desk.host.run("go", desk.session, approvals="deny")
    assert MASK in turn["denied"][0]["reason"]


async def test_a_tool_that_crashes_puts_no_secret_in_the_daemons_log(desk):
    def crash(value: str):
        raise ValueError(value)

    desk.host.bridge().add_tool("crash", crash)
    await desk.open(env=ENV)
    with structlog.testing.capture_logs([structlog.processors.format_exc_info]) as lines:
        assert (await desk.call("crash", value=SECRET))["output"] == f"ValueError: {MASK}"
    assert f"ValueError: {MASK}" in str(lines)
    assert SECRET not in str(lines)


GITHUB = "ghp_" + "a1B2" * 9
KEY = (
    "-----BEGIN PRIVATE "
    + f"KEY-----\n{'Qk1z' * 16}\n{'Zm9v' * 16}\nAb==\n-----END PRIVATE KEY-----"
)


@pytest.mark.parametrize(
    "token",
    [
        GITHUB,
        KEY,
        "AKIA" + "A1" * 8,
        "sk-proj-" + "x7" * 20,
        "eyJ0123456789.eyJ0123456789." + "s" * 20,
    ],
)
@given(size=st.integers(1, 40))
def test_a_well_known_shape_is_masked_however_it_is_cut(token, size):
    text, stream = f"a -{token}, b", MaskedStream(mask := Mask({}))
    text = text.replace("a -", "a ") if token is KEY else text
    chunks = [text[at : at + size] for at in range(0, len(text), size)]
    shown = "".join([*map(stream.feed, chunks), stream.finish()])
    assert shown == mask(text)
    assert re.fullmatch(r"a -?\[masked:\w+\], b", shown)


def test_ordinary_text_has_no_such_shape():
    text = f"task-{'x7' * 20} sk-learn-is-a-library-for-python-users npm_config_cache {KEY[:28]}"
    assert Mask({})(text) == text


@given(st.lists(st.text("abc", min_size=8, max_size=12), max_size=30), st.text("abc ", max_size=60))
def test_many_secrets_are_all_found(secrets, text):
    masked = Mask(dict.fromkeys(secrets, "X"))(text.join(secrets))
    assert not any(secret in masked for secret in secrets)


async def test_the_secrets_of_env_files_are_masked_everywhere_and_programs_read_them(desk):
    folder = desk.host.workspace
    (folder / "apps/api").mkdir(parents=True)
    (folder / ".env").write_bytes(
        b"\xef\xbb\xbfSTRIPE_SECRET=made-up-one # note\r\nPORT=8080\r\nDB_PASSWORD=postgres\r\n"
        b'export DATABASE_URL="postgres://me:made-up-two@db/x"\r\nCACHE=redis://me:tiny@db/0\r\n'
    )
    (folder / "apps/api/.env.local").write_text("API_TOKEN='made-up-three'\n")
    (folder / ".env.example").write_text("API_TOKEN=your-token-here\n")
    line = f"cat .env* apps/api/.env.local; echo {GITHUB} use postgres"
    result = await desk.shell(f"{line}; seq 20000; {line}; grep -c made-up .env")
    assert result["output"].endswith("use postgres\n2\n")
    spilled = Path(re.search(r"is in (\S+)", result["output"])[1]).read_text()
    stored = "".join(file.read_text() for file in desk.host.home.rglob("*.jsonl"))
    for text in (result["output"], spilled, stored.replace("grep -c made-up", "")):
        assert not re.search(f"made-up-|:tiny|=postgres\\s|{GITHUB}", text)
        assert "PORT=8080" in text
        assert "your-token-here" in text


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
async def test_a_part_of_a_private_key_is_masked(desk, ending):
    text = f"before\n{KEY}\nafter\n".replace("\n", ending)
    (desk.host.workspace / "notes").write_bytes(text.encode())
    await desk.open()
    for offset in range(2, 7):
        page = await desk.call("read_file", path="notes", offset=offset, limit=1)
        assert page["output"].startswith(f"{offset}\t[masked:private_key]\n")
    assert (await desk.call("read_file", path="notes", offset=7))["output"] == "7\tafter\n"
    for lines in (4, 5):
        tail = await desk.shell(f"tail -n {lines} notes")
        assert tail["output"] == f"[masked:private_key]{ending}after{ending}"


KEY_LINES = [f"{word}{number}" * 16 for number, word in enumerate(("Abc", "Def", "Ghi", "Jkl"))]
LONG_KEY = "\n".join([KEY[:27], *KEY_LINES, "Ab==", KEY[-25:], ""])


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("notes", LONG_KEY, "sed -n 3,4p notes"),
        ("my keys/a b", LONG_KEY.replace("\n", "\r\n"), "cd 'my keys' && head -4 'a b' | tail -2"),
        ("../elsewhere", LONG_KEY, "awk 'NR==3' <../elsewhere"),
        ("certs/server.KEY", LONG_KEY, "grep -rh Def1 ."),
        ("service-account.json", json.dumps({"key": LONG_KEY}), "grep -roh '\\(Def1\\)*' ."),
        ("../other/.env", f"API_TOKEN={KEY_LINES[1]}\n", "cat ../other/.env"),
    ],
)
@pytest.mark.slow
async def test_a_secret_that_a_command_cuts_out_of_a_file_is_masked(desk, name, text, line):
    (file := desk.host.workspace / name).parent.mkdir(exist_ok=True)
    file.write_bytes(text.encode())
    output = (await desk.shell(line))["output"]
    assert "[masked:" in output
    assert not any(each in output for each in KEY_LINES)


@given(cuts=st.lists(st.integers(16, 230), max_size=6))
def test_a_stream_that_shows_only_the_end_of_a_key_is_masked(cuts):
    text, stream = LONG_KEY.split("\n", 2)[2] + "done\n", MaskedStream(Mask({}))
    cuts = [0, *sorted(cuts), len(text)]
    shown = "".join(stream.feed(text[start:end]) for start, end in itertools.pairwise(cuts))
    assert shown == "[masked:private_key]\ndone\n"


def test_a_stream_holds_back_no_checksum_and_gives_up_other_base64():
    stream, checksum = MaskedStream(Mask({})), "a1" * 32 + "\n"
    assert stream.feed(checksum) == checksum
    text = f"{KEY_LINES[0]}Abc0Abc0Abc0\nand then some more words\n"
    assert stream.feed(text) == text


def random_lines(width, count=6, seed=0):
    data = base64.b64encode(random.Random(seed).randbytes(width * count)).decode()
    return textwrap.wrap(data, width)[:count]


def labelled(label, lines):
    return "\n".join([f"-----BEGIN {label}-----", *lines, f"-----END {label}-----", ""])


def streamed(text, size):
    stream = MaskedStream(Mask({}), may_show_keys=True)
    chunks = (text[at : at + size] for at in range(0, len(text), size))
    return "".join([*map(stream.feed, chunks), stream.finish()])


LINE_FORMS = [
    *("{}\n", "{}\r\n", "+{}\n", "-{}\n", " {}\n", "> {}\n", "12:{}\n", "    12\t{}\n", "{}$\n"),
    *("HEAD:a/key.pem:12:{}\n", "key.pem-12-{}\n", "^1f2e3d (Sam 2026-01-02 12) {}\n"),
    *("@@ -2,3 +2,3 @@ {}\n", "{}\\n", '  "{}\\n" +\n', "\x1b[32m+\x1b[m\x1b[32m{}\x1b[m\n"),
]


@pytest.mark.parametrize("form", LINE_FORMS)
def test_the_middle_lines_of_an_unknown_key_are_masked(form):
    for width, count, size in itertools.product((64, 70), (1, 3), (3, 50)):
        lines = random_lines(width, count, seed=size)
        text = "".join(map(form.format, lines))
        assert Mask({})(text) == form.format("[masked:private_key]") * count
        assert not any(line[16:32] in streamed(text, size) for line in lines), (width, count, size)


def test_the_short_last_line_of_a_key_is_masked_too():
    text = "\n".join([*random_lines(64, 2), "q83vEjRWeJA=", "done\n"])
    assert Mask({})(text) == "[masked:private_key]\n" * 3 + "done\n"


@pytest.mark.parametrize(
    "text",
    [
        labelled("CERTIFICATE", random_lines(64, 20)) * 2,
        labelled("PGP SIGNATURE", ["", *random_lines(64), "Ab==", "=Qk1z"]),
        labelled("SSH SIGNATURE", random_lines(70)),
        "\n".join([*random_lines(76), *random_lines(64, 1), ""]),
        "".join(f"  integrity sha384-{line}\n" for line in random_lines(64)),
        "".join(f'  "integrity": "sha512-{line}==",\n' for line in random_lines(86)),
        "\n".join(textwrap.wrap(base64.b64encode(b"Some text for a test. " * 20).decode(), 64)),
        f"{'0123456789abcdef' * 4}\n" * 3,
        "AbstractSingletonProxyFactoryBeanWithTransactionAwareDataSource2\n",
        "/home/sam/Projects/shop2/src/main/java/com/example/OrderServices\n",
    ],
    ids=lambda text: text[:24],
)
def test_data_that_can_be_told_from_a_key_stays(text):
    assert Mask({})(text) == streamed(text, 200) == streamed(text, 37) == text


async def test_a_key_in_the_history_is_masked_and_the_data_in_a_named_file_is_not(desk):
    key, certificate, data = (random_lines(64, seed=seed) for seed in range(3))
    folder = desk.host.workspace
    (folder / "key.pem").write_text(labelled("PRIVATE KEY", key))
    (folder / "site.crt").write_text(labelled("CERTIFICATE", certificate))
    (folder / "data.b64").write_text("\n".join(data))
    os.utime(folder / "data.b64", (1, 1))
    commit = "git add .; git -c user.name=T -c user.email=t@example.invalid commit -qm a"
    await anyio.run_process(f"{commit}; rm key.pem", cwd=folder)
    await desk.shell("git show HEAD:key.pem | sed -n 3,4p > part")
    line = "cat part; for file in site.crt data.b64; do echo; sed -n 3,4p $file; done"
    masked = ["[masked:private_key]"] * 2
    assert (await desk.shell(line))["output"].split() == masked + certificate[1:3] + data[2:4]


async def test_the_logins_in_a_projects_git_config_and_package_settings_are_masked(desk):
    folder = desk.host.workspace
    with (folder / ".git/config").open("a") as config:
        config.write('[remote "origin"]\n\turl = https://sam:made-up-one@git.test/a.git\n')
        config.write("[http]\n\textraheader = AUTHORIZATION: basic made-up-two\n")
    (folder / ".npmrc").write_text("//npm.test:8443/:_authToken=made-up-three\n_auth=${AUTH}\n")
    (folder / ".yarnrc.yml").write_text('npmAuthToken: "made-up-four"\n')
    output = (await desk.shell("git remote -v; git config -l; cat .*rc*"))["output"]
    assert "made-up" not in output
    assert all(kept in output for kept in ("@git.test/a.git", "//npm.test:8443/", "${AUTH}"))


def test_other_lines_beside_those_of_a_key_stay():
    before, after = (
        [*random_lines(76, 2), "0123abcd" * 5],
        random_lines(76, 2) + random_lines(48, 1),
    )
    text = "\n".join([*before, *random_lines(64, 2), *after])
    assert Mask({})(text).split() == [*before, *["[masked:private_key]"] * 2, *after]
