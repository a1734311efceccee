"""Runs a turn under Codex: chooses the model backend, then runs threads until the turn ends."""

from runtime_bridge import (
    HostError,
    Message,
    ModelError,
    Progress,
    RuntimeBridge,
    Turn,
    base_environment,
    umask_in,
)

from .actions import CodexActions
from .configuration import can_hide_all, server_arguments
from .gateway import Gateway
from .items import LOGIN_ORIGIN
from .login import NETWORK_VARIABLES, CodexLogin, LoginBackend, codex_home, has_login
from .pool import AppServerPool
from .server import AppServer, ServerCommand, ServerFailed
from .settings import Settings, find_command
from .thread import Thread


class Codex:
    """The `codex` runtime."""

    def __init__(self, bridge: RuntimeBridge, settings: Settings) -> None:
        self._bridge = bridge
        self._settings = settings
        self._pool = AppServerPool(bridge, settings)
        self._sandbox_works: bool | None = None

    async def run(self, turn: Turn) -> None:
        home = codex_home(turn.env)
        login = CodexLogin.read(home) if await self._uses_login(turn) else None
        turn.take_steering()
        while True:
            try:
                missed_steering = await self._run_thread(turn, login)
                if not (turn.take_steering() or missed_steering):
                    return
            except ModelError as error:
                if login and error.kind == "auth" and (renewed := CodexLogin.read(home)) != login:
                    login = renewed  # by the user's own Codex, during this turn
                elif login or error.kind != "window_exceeded" or not await turn.make_room():
                    raise

    async def _run_thread(self, turn: Turn, login: CodexLogin | None) -> bool:
        if not login:
            await turn.route()  # fail before starting a server if there is no model
        if self._pool.full:
            turn.emit(Progress("Waiting for a free Codex server"))
        async with self._pool.lease(self._launch(turn, login)) as lease:
            actions = CodexActions(turn, possible=await self._can_act(turn, lease.server))
            model = LoginBackend(turn) if login else await self._gateway(turn, actions)
            thread = Thread(turn, lease, actions, model)
            try:
                await thread.run()
            except ServerFailed:  # the Host finishes the open calls as "outcome unknown"
                raise
            except BaseException:
                actions.interrupt()
                raise
        return thread.missed_steering

    async def _can_act(self, turn: Turn, server: AppServer) -> bool:
        if turn.results_filtered:  # Codex would hand its own results to the model unseen
            return False
        if turn.limits.mode == "danger-full-access":
            return True
        if not can_hide_all(turn.limits):
            return False
        if self._sandbox_works is None:
            if trouble := await server.sandbox_trouble():
                self._bridge.log.warning("hostd's tools stand in for Codex's", cause=trouble)
            self._sandbox_works = not trouble
        return self._sandbox_works

    async def _gateway(self, turn: Turn, actions: CodexActions) -> Gateway:
        models, policy = await self._bridge.require("models"), await self._bridge.require("policy")
        return Gateway(turn, actions, await turn.route(), models, policy)

    def _launch(self, turn: Turn, login: CodexLogin | None) -> ServerCommand:
        command, env = find_command(self._settings), base_environment() | {"NO_COLOR": "1"}
        if umask := umask_in(turn.env):  # Codex writes files itself
            env["HOSTD_UMASK"] = f"{umask:03o}"
        if not login:
            return ServerCommand((*command, *server_arguments()), env)
        env |= {name: text for name, text in turn.env.items() if name.upper() in NETWORK_VARIABLES}
        return ServerCommand(
            (*command, *server_arguments(*login.server_settings)), env, login.credentials
        )

    async def _uses_login(self, turn: Turn) -> bool:
        """Whether to use the Codex login. By default, only if no other provider is configured.

        A login that appears or goes later, or a new key, does not move a session.
        """
        if self._settings.use_login is not None:
            return self._settings.use_login
        answers = [i for i in turn.surface if isinstance(i, Message) and i.role == "assistant"]
        last = next((answer.provider_data for answer in reversed(answers) if answer.text), None)
        stays = last is not None and last.origin == LOGIN_ORIGIN
        if not (stays or has_login(codex_home(turn.env))) or ":" in (turn.model or ""):
            return False
        config = (await self._bridge.call("config.get"))["config"]
        session = await self._bridge.call("session.get", {"session_id": turn.session_id})
        provider = config.get("model_provider")
        if stays:
            return provider in (None, "openai")
        if provider != "openai" and (provider or config.get("model_providers")):
            return False
        if session.get("agent") or session["provider"] not in (None, "local", "openai"):
            return False
        if answers and await self._was_answered_by_hostd(turn):
            return False
        try:
            return (await turn.route()).provider == "local" and not turn.model
        except HostError as error:  # no key, or the built-in model is turned off
            return error.kind in ("auth", "not_found")

    async def _was_answered_by_hostd(self, turn: Turn) -> bool:
        """In 0.1.0 the login left no origin either. Its turns are those that have no `route`."""
        session = {"session_id": turn.session_id}
        events = (await self._bridge.call("session.events", session | {"limit": 20}))["events"]
        if next(("route" in each for each in events if each["type"] == "turn.started"), False):
            return True
        requests = session | {"kind": "connection", "text": "model", "limit": 1}
        return bool((await self._bridge.call("audit.query", requests))["records"])
