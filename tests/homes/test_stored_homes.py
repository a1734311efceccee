"""Each archive here is a home that a released version left. None is ever changed or removed."""

import hashlib
import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from hostd.build import VERSION
from hostd.testing import Call, ScratchHost
from verify.release.stored_home import FOLDER, PROVIDER_URL

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar"))
# These depend on when and where the question is asked, not on what is stored.
CIRCUMSTANCES = {"base_url", "cwd_exists", "generation", "next", "path", "problem", "window_used"}


def differences(then, now, where):
    """Objects may gain fields."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then.keys() - CIRCUMSTANCES:
            yield from differences(then[key], now.get(key), f"{where}.{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{where}[{index}]")
    elif then != now:
        yield f"{where} was {then!r}, and is {now!r}"


def unpack(archive, folder, model):
    """Paths are changed in all but the logs, since the audit chain holds those."""
    host = ScratchHost(folder, model)
    subprocess.run(["tar", "-xof", archive], cwd=folder, check=True)
    config = host.home / "config.toml"
    text = config.read_text().replace(PROVIDER_URL, model.url)
    config.write_text(text.replace(str(FOLDER), str(folder)))
    move_rows(host.home / "data/checkpoints/data.sqlite", folder)
    old, new = (hashlib.sha256(bytes(each / "workspace")).hexdigest() for each in (FOLDER, folder))
    for path in list(host.home.rglob(f"{old[:16]}*")):
        path.rename(path.with_stem(new[: len(path.stem)]))
    return host


def move_rows(file, folder):
    def moved(value):
        if isinstance(value, bytes):
            return value.replace(bytes(FOLDER), bytes(folder))
        return value.replace(str(FOLDER), str(folder)) if isinstance(value, str) else value

    columns = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
    with closing(sqlite3.connect(file)) as database, database:
        database.create_function("moved", 1, moved)
        for table, column in database.execute(columns).fetchall():
            database.execute(f"UPDATE {table} SET {column} = moved({column})")


def test_this_version_has_left_a_home():
    assert VERSION in [archive.stem for archive in ARCHIVES], "python -m verify.release.stored_home"


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.stem)
async def test_a_stored_home_opens_whole_and_its_sessions_go_on(archive, tmp_path, model):
    host = unpack(archive, tmp_path, model)

    async def what_the_model_gets(session_id):
        model.script("Going on.")
        await host.call("session.update", session_id=session_id, cwd=str(host.workspace))
        assert (await host.run("Go on.", session_id))["text"] == "Going on."
        return f"{model.requests[-1].instructions}\n{model.requests[-1].text}"

    async with host:
        assert (await host.call("host.info"))["warnings"] == []
        for method, params, then in json.loads((tmp_path / "answers.json").read_text()):
            assert list(differences(then, await host.call(method, **params), method)) == []

        seen = await what_the_model_gets("tools")
        for part in ("Keep answers short", "Review for bugs", "British", "查询", "approved"):
            assert part in seen
        seen = await what_the_model_gets("compacted")
        assert ("The summary" in seen, "A long answer" in seen, "rewound" in seen) == (1, 0, 0)
        assert "an observed listing" in await what_the_model_gets("observed")

        first = (await host.call("rewind.turns", session_id="tools"))["turns"][0]["turn_id"]
        await host.call("rewind.apply", session_id="tools", turn_id=first)
        assert (host.workspace / "notes.txt").read_text() == "old\n"
        assert (await host.call("audit.verify"))["ok"]
        assert (await host.call("policy.check", command="npm publish"))["decision"] == "deny"
        credentials = await host.bridge().require("credentials")
        assert credentials.get("EXAMPLE_API_KEY") == "not-a-real-key"


@pytest.mark.slow
@pytest.mark.parametrize("archive", ARCHIVES[1:], ids=lambda archive: archive.stem)
async def test_stored_settings_rewinds_and_restrictions_still_hold(archive, tmp_path, model):
    """The first release stored none of these."""
    async with unpack(archive, tmp_path, model) as host:
        cwd = str(host.workspace)
        for session_id in ("planned", "rewound", "guarded"):
            await host.call("session.update", session_id=session_id, cwd=cwd)

        model.script(Call("shell", {"command": "touch made"}), "Still planning.")
        await host.run("Go on.", "planned", approvals="deny")
        assert not (host.workspace / "made").exists()
        request = model.requests[-1]
        assert "Think of colours." in request.instructions
        assert "In Welsh." in request.tool_results[0]
        assert "data:image/png" in json.dumps(request.body)
        assert request.body["reasoning"]["effort"] == "high"

        await host.call("rewind.undo", session_id="rewound")
        assert (host.workspace / "draft.txt").read_text() == "draft\n"

        model.script(Call("shell", {"command": "true"}), "Refused.")
        assert (await host.run("Go on.", "guarded", approvals="deny"))["denied"]
        assert (await host.call("policy.check", tool="frozen"))["decision"] == "deny"
        assert (await host.call("hooks.get", cwd=cwd))["trusted"]
        assert (await host.call("mcp.project", cwd=cwd))["servers"][0]["trusted"]
