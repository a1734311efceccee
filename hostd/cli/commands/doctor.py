"""Check the daemon, settings, model, sandbox, runtimes and servers, and suggest fixes.

The model is sent one request of a few tokens. Exits with 1 if a check finds an error.
"""

import argparse
import os
import sys
from collections.abc import Iterator
from typing import Literal

from hostd.cli.describe import Style, is_unused_default, model_name
from hostd.cli.screen import Screen
from hostd.client import ClientError, RpcError, SyncClient, connect
from hostd.client.terminal import to_json
from hostd.client.types import DoctorCheck

Status = Literal["ok", "warning", "error"]

_STYLES: dict[Status, Style] = {"ok": "green", "warning": "yellow", "error": "red"}
_MODEL_FIXES = {
    "forbidden": "Ask the administrator to correct that policy file, or keep to what it allows.",
    "auth": "Store a valid key with `hostd login`.",
    "network": "Check the provider's base_url, that its server runs, and your proxy variables.",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    screen, checks = Screen(sys.stdout), []
    for check in _checks():
        checks.append(check)
        if not args.json:
            screen.write(f"{check['status']:<9}", _STYLES[check["status"]])
            screen.write(f"{check['name']}: {check['detail']}\n")
            if check["fix"] and check["status"] != "ok":
                screen.line(f"{'':<9}{check['fix']}", "bold")
    if args.json:
        print(to_json({"checks": checks}, indent=2))
    return int(any(check["status"] == "error" for check in checks))


def _checks() -> Iterator[DoctorCheck]:
    try:
        client = connect()
    except ClientError as error:
        yield _check("daemon", "error", str(error), "Fix this first: the other checks need it.")
        return
    with client:
        info, config = client.info(), client.call("config.get")
        yield _check("daemon", "ok", f"hostd {info['version']} in {info['home']}")
        errors = [error for error in (config["error"], client.call("policy.get")["error"]) if error]
        for warning in info["warnings"]:  # each names its file
            broken = any(error in warning for error in errors)
            yield _check("settings", "error" if broken else "warning", warning)
        runtime = config["config"]["runtime"]
        runtimes = [each["name"] for each in client.call("runtime.list")["runtimes"]]
        if runtime in runtimes:
            yield _check("runtime", "ok", runtime)
        else:
            fix = f"Set runtime to one of {', '.join(runtimes)}, or see `hostd plugin list`."
            yield _check("runtime", "error", f"{runtime} is not loaded", fix)
        yield _model(client, runtime)
        checks = client.call("host.doctor", {"env": dict(os.environ)})["checks"]
        yield from (check for check in checks if check["detail"] not in info["warnings"])


def _model(client: SyncClient, runtime: str) -> DoctorCheck:
    own = _check("model", "ok", f"not tried: the runtime {runtime} uses its own model")
    try:
        model = client.describe_model(env=os.environ)
    except RpcError as error:
        return _failed(error) if runtime == "native" else own
    if is_unused_default(model, runtime):
        return own
    if model["consent"]:
        fix = "Run `hostd login` to use a provider, or `hostd` to download the model."
        return _check("model", "warning", "not tried: the built-in one is not downloaded yet", fix)
    try:
        answer = client.call("model.test", {"env": os.environ})
    except RpcError as error:
        return _failed(error)
    return _check("model", "ok", f"{model_name(answer)} answered in {answer['seconds']:.1f} s")


def _failed(error: RpcError) -> DoctorCheck:
    otherwise = "Check model and model_provider in config.toml."
    return _check("model", "error", str(error), _MODEL_FIXES.get(error.kind or "", otherwise))


def _check(name: str, status: Status, detail: str, fix: str | None = None) -> DoctorCheck:
    return DoctorCheck(name=name, status=status, detail=detail, fix=fix)
