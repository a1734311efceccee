import random
import re

import pytest

from hostd_tools.habits import understood
from hostd_tools.patch.edits import FileLines
from hostd_tools.patch.replacing import replacement, rewrite

PATCH = "*** Begin Patch\n*** Add File: a\n+$x\n*** End Patch"
BELOW = PATCH.replace("File: a", "File: sub/a")


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc\n", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\nc\n"),
        (b"\xef\xbb\xbfa\nb", "a", "x", b"\xef\xbb\xbfx\nb"),
        (b"caf\xe9 = 1\n", "= 1", "= 2", b"caf\xe9 = 2\n"),
        (b"a\nb\n", "a\n", "a, ", b"a, b\n"),
        (b"a\r\nb", "b", "b\nc\n", b"a\r\nb\r\nc\r\n"),
    ],
)
async def test_an_edit_keeps_every_other_byte(bench, before, old, new, after):
    (file := bench.folder / "f").write_bytes(before)
    file.chmod(0o751)
    await bench.call("edit_file", path="f", old_string=old, new_string=new)
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (after, 0o751)


def test_edits_of_lines_agree_with_replacing_in_the_whole_text():
    for seed in range(1_500):
        rng = random.Random(seed)
        text, new = ("".join(rng.choices("ab\n", k=rng.randrange(size))) for size in (30, 5))
        old = text[(start := rng.randrange(30)) : start + rng.randint(1, 4)]
        ending = rng.choice(["\n", "\r\n"]) if "\n" in text else "\n"
        document = FileLines("f", text.replace("\n", ending).encode())
        assert document.edited(rewrite(document, new.encode())).decode() == new.replace(
            "\n", ending
        )
        if old and old != new:
            edits = replacement(document, old, new, everywhere=True, max_growth=1_000)
            assert document.edited(edits).decode() == text.replace(old, new).replace("\n", ending)


async def test_text_or_a_hunk_that_fits_twice_is_refused_with_its_lines(bench):
    (file := bench.folder / "f").write_text(text := "def a():\n    return rv\n" * 5)
    update = "*** Begin Patch\n*** Update File: f\n{}-    return rv\n+    pass\n*** End Patch"
    results = [await bench.call("edit_file", path="f", old_string="return rv", new_string="pass")]
    results += [
        await bench.call("apply_patch", input=update.format(h)) for h in ("@@\n", "@@ def a():\n")
    ]
    for status, output in results:
        assert (status, "lines 2, 4, 6, 8, 10." in output) == ("failed", True)
    assert file.read_text() == text

    each = update.format("@@\n-    return rv\n+    pass\n" * 4 + "@@\n")
    assert await bench.call("apply_patch", input=each) == (
        "completed",
        "Updated f (+5 -5) at lines 2, 4, 6, 8, 10",
    )


async def test_a_write_creates_folders_and_a_rewrite_shows_only_what_changed(bench):
    await bench.call("write_file", path="new/f", content="a\nb\nc")
    await bench.call("write_file", file_path="new/f", content="a\nx\nc")
    assert (bench.folder / "new/f").read_bytes() == b"a\nx\nc"
    diff = (await bench.events("tool.started"))[1]["diff"]
    assert re.findall(r"(?m)^[+-]\w$", diff) == ["-b", "+x"]


async def test_rules_on_apply_patch_and_on_paths_cover_the_file_tools(host, open_bench):
    rules = '[[rules]]\ntool = "apply_patch"\ndecision = "deny"\n'
    (host.home / "policy.toml").write_text(f'{rules}[[rules]]\npath = "*.key"\ndecision = "deny"\n')
    bench = await open_bench()
    for name in ("f", "a.key"):
        (bench.folder / name).write_text("a")
    assert (await bench.call("edit_file", path="f", old_string="a", new_string="b"))[0] == "denied"
    assert (await bench.call("write_file", path="f", content="b"))[0] == "denied"
    assert (await bench.call("read_file", path="a.key"))[0] == "denied"
    assert await bench.call("read_file", path="f") == ("completed", "1\ta\n")


async def test_a_long_file_is_read_in_pages_that_lose_no_line(bench):
    lines = [f"{number} {'x' * 60}" for number in range(1_000)]
    (bench.folder / "f").write_text("\r\n".join(lines), encoding="utf-16")
    seen, offset = [], [1]
    while offset:
        _, output = await bench.call("read_file", path="f", offset=int(offset[0]))
        seen += re.findall(r"(?m)^\d+\t(.*)$", output)
        offset = re.findall(r"offset (\d+)", output)
    assert seen == lines


async def test_cutting_a_long_line_leaves_no_part_of_a_secret(host, bench):
    await host.call("credentials.set", name="SOME_TOKEN", value=(secret := "s3cr3t" * 8))
    (bench.folder / "f").write_text("x" * 1_970 + secret)
    assert "s3cr3t" not in (await bench.call("read_file", path="f"))[1]


@pytest.mark.parametrize(
    ("given", "tool", "arguments"),
    [
        ({"cmd": "ls", "workdir": "a", "description": "x"}, "shell", {"command": "ls", "cwd": "a"}),
        ({"command": "ls", "timeout": 30}, "shell", {"command": "ls", "timeout_ms": 30_000}),
        ({"command": "ls", "timeout": 5_000}, "shell", {"command": "ls", "timeout_ms": 5_000}),
        ({"command": "ls", "run_in_background": True}, "background_start", {"command": "ls"}),
        ({"command": f"apply_patch <<'EOF'\n{PATCH}\nEOF\n"}, "apply_patch", {"input": PATCH}),
        ({"command": f"cat <<E | apply_patch\n{PATCH}\nE"}, "apply_patch", {"input": PATCH}),
        ({"cmd": ["apply_patch", PATCH], "workdir": "sub"}, "apply_patch", {"input": BELOW}),
        (
            {"command": ["bash", "-lc", f"cd sub && apply_patch <<E\n{PATCH}\nE"]},
            "apply_patch",
            {"input": BELOW},
        ),
    ],
)
def test_a_shell_call_in_another_harnesss_words_is_understood(given, tool, arguments):
    assert understood("shell", given) == (tool, arguments)


async def test_what_cannot_be_understood_fails_with_the_valid_names(bench):
    assert await bench.call("shell", cmd="echo a", timeout=9) == ("completed", "a\n")
    for odd in ({"colour": "red"}, {"cmd": "echo b"}, {"timeout": "soon"}):
        status, output = await bench.call("shell", command="echo a", **odd)
        assert (status, "timeout_ms" in output) == ("failed", True)
    status, _ = await bench.call("shell", command=f"apply_patch <<E\n{PATCH}\nE\ntouch b")
    assert (status, list(bench.folder.glob("[ab]"))) == ("failed", [])


async def test_a_rewrite_does_not_lose_bytes_that_the_model_could_not_read(bench):
    (file := bench.folder / "f").write_bytes(b"caf\xe9\n")
    _, shown = await bench.call("read_file", path="f")
    status, _ = await bench.call("write_file", path="f", content=shown.partition("\t")[2] + "x")
    assert (status, file.read_bytes()) == ("failed", b"caf\xe9\n")


@pytest.mark.parametrize("secret", ["s3cr3t" * 8, "s3cr3t" * 80], ids=["short", "long"])
@pytest.mark.parametrize("old", ["API_TOKEN=none", "MODE=a"], ids=["miss", "hit"])
async def test_a_first_edit_of_an_env_file_quotes_no_secret(bench, secret, old):
    (folder := bench.folder / "packages/api").mkdir(parents=True)
    (folder / ".env").write_text(f"MODE=a\nAPI_TOKEN={secret}\n")
    await bench.call("edit_file", path="packages/api/.env", old_string=old, new_string="MODE=b")
    assert "s3cr3t" not in str(await bench.host.events(bench.session_id))


@pytest.mark.parametrize(
    ("rule", "quoted"),
    [
        ('path = "*.key"\ndecision = "deny"', False),
        ('path = "*.key"\ndecision = "ask"', False),
        ('tool = "apply_patch"\ndecision = "deny"', False),
        ('tool = "apply_patch"\ndecision = "ask"', True),
    ],
)
async def test_an_edit_that_misses_quotes_no_file_that_a_rule_guards(
    host, open_bench, rule, quoted
):
    (host.home / "policy.toml").write_text(f"[[rules]]\n{rule}")
    bench = await open_bench(sandbox_mode="workspace-write", approval_policy="on-request")
    (bench.folder / "a.key").write_text("withheld\n")
    status, output = await bench.call("edit_file", path="a.key", old_string="x", new_string="y")
    assert (status != "completed", "withheld" in output) == (True, quoted)


async def test_a_confined_session_reads_nothing_about_the_host_s_process(open_bench):
    bench = await open_bench(sandbox_mode="workspace-write")
    assert (await bench.call("read_file", path="/proc/self/status"))[0] == "failed"
    (bench.folder / "link").symlink_to("/proc/self/status")
    _, output = await bench.call("edit_file", path="link", old_string="Name: x", new_string="y")
    assert "Umask" not in output
