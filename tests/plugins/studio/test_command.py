import html
import os
import subprocess
import sys
from urllib.parse import parse_qs, urlsplit

import anyio.to_thread
import pytest

from hostd.client import RpcError


@pytest.fixture
def studio_command(host):
    async def run(*arguments, **env):
        return await anyio.to_thread.run_sync(
            lambda: subprocess.run(
                [sys.executable, "-m", "hostd", "studio", *arguments],
                cwd=host.workspace,
                env=os.environ | {"HOSTD_HOME": str(host.home)} | env,
                capture_output=True,
                text=True,
            )
        )

    return run


@pytest.mark.slow
async def test_without_a_screen_it_prints_a_link_to_this_folder(host, studio_command):
    done = await studio_command(SSH_CONNECTION="yes")
    link = urlsplit(done.stdout.strip())
    page = urlsplit(parse_qs(link.query)["page"][0])
    assert parse_qs(page.query) == {"cwd": [str(host.workspace)]}
    assert f"ssh -L {link.port}:127.0.0.1:{link.port}" in done.stderr
    assert "no screen" in (await studio_command("--desktop", SSH_CONNECTION="yes")).stderr


async def test_the_link_is_on_no_command_line_of_a_browser(host, studio_command):
    done = await studio_command("agents", BROWSER="echo %s")
    file = host.home / "studio.html"
    assert done.stdout.split()[0] == file.as_uri()
    assert "&page=agents" in html.unescape(file.read_text())
    assert file.stat().st_mode & 0o077 == 0


async def test_it_says_how_to_load_an_unloaded_studio(host, studio_command):
    await host.call("plugin.unload", name="studio")
    done = await studio_command()
    assert done.returncode == 1
    assert "hostd plugin load studio" in done.stderr


async def test_an_unknown_page_is_refused_with_the_known_ones(host):
    with pytest.raises(RpcError, match=r"no page 'nope'. It has: agents, approvals, audit, jobs"):
        await host.call("studio.open", page="nope/1")
    assert await host.call("studio.open", page="/sessions?cwd=/a")
