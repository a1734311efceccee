"""Show the daemon's state, without starting it.

Exits with 0 if it is running and 1 if it is not.
"""

import argparse
import os
from typing import Any

from hostd.build import build_id
from hostd.cli.describe import age, model_name, plural
from hostd.client import Disconnected, RpcError, SyncClient
from hostd.client.terminal import plain, to_json

_LABELS = {"error": "broken", "warning": "warning"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    try:
        with SyncClient(start=False, reconnect=False) as client:
            info = client.call("host.info", timeout=30)
            plugins = client.list_plugins()["plugins"]
            model = _model(client)
            problems = _problems(client)
    except Disconnected as error:
        hint = f"{error} It starts when a command needs it."
        print(to_json({"running": False}) if args.json else plain(hint))
        return 1
    if args.json:
        state = {"running": True, **info, "plugins": plugins, "problems": problems}
        print(to_json(state, indent=2))
        return 0
    outdated = "" if info["build"] == build_id() else ", of another build: run `hostd restart`"
    states = (p["name"] + ("" if p["state"] == "active" else f" ({p['state']})") for p in plugins)
    for label, value in (
        ("daemon", f"running as process {info['pid']}, started {age(info['started'])}"),
        ("version", f"{info['version']}{outdated}"),
        ("home", info["home"]),
        ("model", model),
        ("work", f"{plural(info['turns'], 'turn')}, {plural(info['clients'], 'client')}"),
        ("plugins", ", ".join(states)),
        *(("warning", warning) for warning in info["warnings"]),
        *(
            (_LABELS[check["status"]], f"{check['detail']} {check['fix'] or ''}".rstrip())
            for check in problems
            if check["detail"] not in info["warnings"]
        ),
    ):
        print(plain(f"{label:<9}{value}"))
    return 0


def _problems(client: SyncClient) -> list[dict[str, Any]]:
    try:
        return list(client.call("host.health", timeout=30)["checks"])
    except RpcError as error:
        if error.kind == "method_not_found":  # an earlier build, which the status says already
            return []
        return [{"name": "health", "status": "warning", "detail": str(error), "fix": None}]


def _model(client: SyncClient) -> str:
    try:
        return model_name(client.describe_model(env=os.environ))
    except RpcError as error:
        return str(error)
