"""A session's settings, as the modes and the configuration options that an editor shows."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from acp import RequestError, schema

from hostd.client import Client, RpcError

_DEFAULT = "default"
_MODES = {
    "read-only": ("Read only", "Commands can read, and must ask to write"),
    "workspace-write": ("Workspace", "Commands can write in this project"),
    "danger-full-access": ("Full access", "Commands run with no sandbox"),
}
_POLICIES = {
    "untrusted": ("Always ask", "Ask before every command and edit"),
    "on-request": ("Ask when needed", "Ask before leaving the sandbox"),
    "never": ("Never ask", "Deny what would leave the sandbox"),
}
_SETTINGS = {"mode": "sandbox_mode", "model": "model", "approvals": "approval_policy"}


async def settings_of(host: Client, session_id: str) -> dict[str, Any]:
    """Return `modes` and `config_options`, for the answer that opens a session."""
    session = await host.get_session(session_id)
    mode = session["sandbox_mode"] or "workspace-write"
    models: dict[str, tuple[str, str | None]] = {_DEFAULT: ("Default", "As configured")}
    with suppress(RpcError):
        listed = await host.call("model.list", {"session_id": session_id, "env": dict(os.environ)})
        for each in listed["models"]:
            models[f"{each['provider']}:{each['model']}"] = each["model"], each["provider"]
    model = session["model"] or _DEFAULT
    # Before its first turn a session has no provider, so any that lists the model may be meant.
    offers = [
        key
        for key, (name, at) in models.items()
        if name == model and session["provider"] in (at, None)
    ]
    if len(offers) == 1:
        model = offers[0]
    models.setdefault(model, (model, None))
    policy = session["approval_policy"] or "on-request"
    return {
        "modes": schema.SessionModeState(
            current_mode_id=mode,
            available_modes=[
                schema.SessionMode(id=value, name=name, description=description)
                for value, (name, description) in _MODES.items()
            ],
        ),
        "config_options": [
            _select("mode", "Sandbox", mode, _MODES, category="mode"),
            _select("model", "Model", model, models, category="model"),
            _select("approvals", "Approvals", policy, _POLICIES),
        ],
    }


async def set_option(host: Client, session_id: str, option: str, value: str | bool) -> None:
    """Change the setting that a configuration option stands for."""
    if option not in _SETTINGS:
        raise RequestError(-32602, f"There is no such option. There are: {', '.join(_SETTINGS)}.")
    value = "" if (option, value) == ("model", _DEFAULT) else value
    await host.call("session.update", {"session_id": session_id, _SETTINGS[option]: value})


def _select(
    option: str,
    name: str,
    current: str,
    choices: Mapping[str, tuple[str, str | None]],
    category: str | None = None,
) -> schema.SessionConfigOptionSelect:
    options = [
        schema.SessionConfigSelectOption(value=value, name=label, description=description)
        for value, (label, description) in choices.items()
    ]
    return schema.SessionConfigOptionSelect(
        id=option, name=name, category=category, current_value=current, options=options
    )
