"""Starts a harness for `hostd doctor`: in a scratch folder, with no network and no real key."""

import secrets
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from runtime_bridge import Policy, RuntimeBridge, base_environment

from .entries import HarnessEntry
from .harness import Harness
from .launch import HarnessLaunch, HarnessPlace, plan

TIMEOUT = 25.0
"""Below the 30 s that a doctor hook has."""


async def try_harness(
    bridge: RuntimeBridge, name: str, entry: HarnessEntry, env: Mapping[str, str]
) -> tuple[HarnessLaunch, str]:
    """Start a harness and greet it. Return its launch and its name for itself, or raise."""
    policy: Policy = await bridge.require("policy")
    with tempfile.TemporaryDirectory(prefix="hostd-doctor-") as scratch:
        cwd, state, temp = (Path(scratch, each).resolve() for each in ("work", "state", "tmp"))
        for folder in (cwd, temp):
            folder.mkdir()
        # A project's cache would outlast the trial.
        limits = replace(policy.limits(cwd, temp), writable=(cwd, temp), cache=None)
        given = base_environment(env)
        if entry.remote and "SSH_AUTH_SOCK" in env:
            given["SSH_AUTH_SOCK"] = env["SSH_AUTH_SOCK"]
        place = HarnessPlace(cwd, given, env.get, limits, state, temp, policy.mask, _made_up)
        launch = await plan(bridge, name, entry, place)
        async with bridge.child(f"harness:{name}") as owner:
            harness = Harness(owner, launch, await launch.start(owner))
            return launch, await harness.greet(min(entry.startup_timeout_sec, TIMEOUT))


def _made_up(*_: object) -> str:
    return secrets.token_hex(16)
