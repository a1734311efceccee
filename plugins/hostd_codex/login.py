"""The user's own Codex login, with which Codex calls OpenAI directly.

The user's files are only read. Codex gets the key or the access token through its pipe and keeps it
in memory. It never gets the refresh token, which works only once: using it would log the user out.
"""

import json
import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from runtime_bridge import (
    HostError,
    Message,
    ModelError,
    ProviderData,
    ReasoningDelta,
    Retrying,
    Text,
    TextDelta,
    Turn,
    Usage,
    read_text,
)

from .configuration import PROVIDER
from .failures import error_text
from .gateway import ModelEndpoint, dynamic_tool
from .items import LOGIN_ORIGIN, PATCH, SPARE_PATCH, to_items
from .prompts import prompt
from .server import Json

NETWORK_VARIABLES = frozenset(
    {"HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_FILE", "CODEX_CA_CERTIFICATE"}
)

_KEPT_SETTINGS = ("model", "model_reasoning_effort", "chatgpt_base_url")
_RETRIES = 4


def codex_home(env: Mapping[str, str]) -> Path:
    """Return the user's own Codex home."""
    return Path(env.get("CODEX_HOME") or Path(env.get("HOME") or Path.home()) / ".codex")


def has_login(home: Path) -> bool:
    """Whether a Codex home has an auth.json."""
    return os.path.lexists(home / "auth.json")


@dataclass(frozen=True, slots=True)
class CodexLogin:
    """The credentials and model settings read from the user's Codex home."""

    credentials: Json = field(repr=False)
    """As `account/login/start` takes them."""
    server_settings: tuple[str, ...]

    @classmethod
    def read(cls, home: Path) -> Self:
        return cls(_credentials(home / "auth.json"), _settings(home / "config.toml"))


class LoginBackend:
    """A thread's model backend when Codex calls OpenAI with the user's login.

    Newer models call tools from inside scripts, where hostd cannot see a request to leave the
    sandbox. So hostd's shell replaces Codex's here. So does its patch tool, since hostd sees
    Codex's patches too late to take over one that could lose data.
    """

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._reasoning: list[str] = []
        self._retries = 0

    def thread_params(self, endpoint: ModelEndpoint) -> Json:
        tools = [dynamic_tool(tool) for tool in self._turn.tools() if tool.name != PATCH]
        instructions = [self._turn.instructions, prompt("login")]
        for tool in self._turn.tools():
            if tool.name == PATCH:
                tools.append(dynamic_tool(tool) | {"name": SPARE_PATCH})
                instructions.append(prompt("patch"))
        return {
            "model": self._turn.model,
            "config": {"features.shell_tool": False},
            "developerInstructions": "\n\n".join(instructions),
            "dynamicTools": tools,
        }

    def history(self) -> Iterator[Json]:
        return to_items(self._turn.surface, sealed=False)

    def on_notification(self, method: str, params: Json) -> None:
        match method, params:
            case "item/agentMessage/delta", {"delta": text}:
                self._turn.emit(TextDelta(text))
            case "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta", {"delta": text}:
                self._reasoning.append(text)
                self._turn.emit(ReasoningDelta(text))
            case "item/reasoning/summaryPartAdded", _ if self._reasoning:
                self._reasoning.append("\n\n")
                self._turn.emit(ReasoningDelta("\n\n"))
            case "item/completed", {"item": {"type": "agentMessage", "text": text} as item}:
                reasoning, self._reasoning = "".join(self._reasoning), []
                phase = item.get("phase")
                # The origin also records that the login answered, so the session stays with it.
                data = ProviderData(LOGIN_ORIGIN, {"phase": phase} if phase else {})
                parts = (Text(text),)
                self._turn.emit(
                    Message("assistant", parts, reasoning=reasoning, provider_data=data)
                )
            case "thread/tokenUsage/updated", {"tokenUsage": {"last": last}}:
                self._retries = 0
                self._turn.emit(
                    Usage(
                        input_tokens=last["inputTokens"],
                        output_tokens=last["outputTokens"],
                        cached_tokens=last["cachedInputTokens"],
                        reasoning_tokens=last["reasoningOutputTokens"],
                    )
                )
            case "error", {"willRetry": True, "error": error}:
                text = error_text(error)
                self._retries += 1
                self._reasoning.clear()
                self._turn.emit(
                    Retrying(
                        "network", text, attempt=self._retries, max_attempts=_RETRIES + 1, delay=0
                    )
                )

    async def answer(self, method: str, params: Json) -> Json | None:
        if method == "account/chatgptAuthTokens/refresh":
            raise ModelError(
                "auth",
                "Your Codex login has expired. hostd does not renew it, since that would change"
                " your Codex files: run `codex` once, or `codex login`, and try again.",
            )
        return None


def _credentials(path: Path) -> Json:
    try:
        saved = json.loads(read_text(path))
    except ValueError:
        cause = "it is not JSON" if path.exists() else "there is none"
    else:
        match saved:
            case {"tokens": {"access_token": str(token), "account_id": str(account)}} if (
                saved.get("auth_mode") != "apikey"
            ):
                return {
                    "type": "chatgptAuthTokens",
                    "accessToken": token,
                    "chatgptAccountId": account,
                }
            case {"OPENAI_API_KEY": str(key)}:
                return {"type": "apiKey", "apiKey": key}
        cause = "it holds neither a key nor a ChatGPT login"
    raise ModelError("auth", f"Cannot use the Codex login in {path}: {cause}. Run `codex login`.")


def _settings(path: Path) -> tuple[str, ...]:
    """Return only those of the user's settings that choose the model and its endpoint."""
    try:
        own = tomllib.loads(read_text(path))
    except ValueError as error:
        raise HostError(f"Cannot read {path}: {error}", kind="invalid_config") from None
    provider = {
        "name": "OpenAI",
        "requires_openai_auth": True,
        "stream_max_retries": _RETRIES,
        "base_url": own.get("openai_base_url"),
    }
    settings = {name: own.get(name) for name in _KEPT_SETTINGS} | {
        f"model_providers.{PROVIDER}.{name}": value for name, value in provider.items()
    }
    return tuple(
        f"{name}={json.dumps(value, ensure_ascii=False, default=str)}"
        for name, value in settings.items()
        if value
    )
