"""Each archive here is a home that a released version left. None is ever changed or removed."""

import hashlib
import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from hostd.build import VERSION
from hostd.testing import ScratchHost
from verify.release.stored_home import FOLDER, PROVIDER_URL

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar"))
# These depend on when and where the question is asked, not on what is stored.
CIRCUMSTANCES = {"base_url", "generation", "next", "path", "window_used"}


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


def move_checkpoints(data, workspace):
    """They are filed under the path of their workspace, which the archive cannot bring along."""
    old, new = bytes(FOLDER / "workspace"), bytes(workspace)
    with closing(sqlite3.connect(data / "data.sqlite")) as database, database:
        database.execute("UPDATE checkpoints SET root = ?", [new])
    source, target = (data / hashlib.sha256(path).hexdigest()[:16] for path in (old, new))
    source.rename(target)


def test_this_version_has_left_a_home():
    assert VERSION in [archive.stem for archive in ARCHIVES], "python -m verify.release.stored_home"


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.stem)
async def test_a_stored_home_opens_whole_and_its_sessions_go_on(archive, tmp_path, model):
    host = ScratchHost(tmp_path, model)
    subprocess.run(["tar", "-xof", archive], cwd=tmp_path, check=True)
    config = host.home / "config.toml"
    config.write_text(config.read_text().replace(PROVIDER_URL, model.url))
    move_checkpoints(host.home / "data/checkpoints", host.workspace)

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
