"""One running harness, and the one session of its own that it holds."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version

import anyio
from acp import PROTOCOL_VERSION, RequestError, schema
from pydantic import ValidationError

from runtime_bridge import HostError, PeerEnded, Process, RuntimeBridge

from .bookmarks import Bookmark
from .desk import Desk
from .entries import first_problem
from .launch import Launch
from .peer import Json, Peer
from .tool_server import ToolServer
from .usage import read_usage

_AUTH_REQUIRED = -32000
_CANCEL_PATIENCE = 1.0


class Harness:
    def __init__(self, bridge: RuntimeBridge, launch: Launch, process: Process) -> None:
        self.bridge = bridge
        self.launch = launch
        self.session = ""
        self.bookmark: Bookmark | None = None
        """Where its last turn left it."""
        self.desk: Desk | None = None
        """Serves it while a prompt runs. At other times it gets nothing done through hostd."""
        self._can = schema.AgentCapabilities()
        self._peer = Peer(bridge, process, self._on_request, self._on_notification)

    @property
    def alive(self) -> bool:
        return not (self._peer.ended or self.bridge.closed)

    @property
    def takes_images(self) -> bool:
        return bool(self._can.prompt_capabilities and self._can.prompt_capabilities.image)

    async def open(self, earlier_session: str | None) -> bool:
        """Shake hands and get a session. True if that is the earlier one."""
        entry = self.launch.entry
        with self._explaining_failure():
            with anyio.move_on_after(entry.startup_timeout_sec):
                await self._initialize()
                setting = {"cwd": self.launch.workspace, "mcpServers": await self._tool_servers()}
                if earlier_session and await self._resume(earlier_session, setting):
                    self.session = earlier_session
                else:
                    created = await self._peer.request("session/new", setting)
                    self.session = schema.NewSessionResponse.model_validate(created).session_id
                await self._set_options()
                return self.session == earlier_session
            raise PeerEnded(
                f"did not start within {entry.startup_timeout_sec:g} s (startup_timeout_sec)"
            )

    async def prompt(self, desk: Desk, blocks: list[Json]) -> str:
        """Why it stopped. If the caller is cancelled, it is told so, and heard out for a moment."""
        self.desk = desk
        reply: str | Exception = PeerEnded("was stopped")
        answered = anyio.Event()

        async def ask() -> None:
            nonlocal reply
            try:
                params = {"sessionId": self.session, "prompt": blocks}
                answer = await self._peer.request("session/prompt", params)
                stop_reason = schema.PromptResponse.model_validate(answer).stop_reason
                desk.report.end_prompt(stop_reason, read_usage(answer.get("usage")))
                reply = stop_reason
            except Exception as error:  # raised again in the turn, also if it is a bug of ours
                reply = error
            finally:
                answered.set()

        self.bridge.spawn(ask)
        try:
            with self._explaining_failure():
                await self._wait_unless_silent(answered, desk)
                if isinstance(reply, Exception):
                    raise reply
                return reply
        finally:
            if not answered.is_set():
                desk.report.cancelled = True
                with anyio.move_on_after(_CANCEL_PATIENCE, shield=True):
                    await self._peer.notify("session/cancel", {"sessionId": self.session})
                    await desk.close()
                    await answered.wait()
            self.desk = None

    async def _initialize(self) -> None:
        local = not self.launch.entry.remote  # this machine's files are not a remote one's
        offer = {
            "protocolVersion": PROTOCOL_VERSION,
            "clientInfo": {"name": "hostd", "version": version("hostd")},
            "clientCapabilities": {
                "fs": {"readTextFile": local, "writeTextFile": local},
                "terminal": local,
                "session": {"configOptions": {"boolean": {}}},
            },
        }
        answer = schema.InitializeResponse.model_validate(
            await self._peer.request("initialize", offer)
        )
        if answer.protocol_version != PROTOCOL_VERSION:
            raise PeerEnded(
                f"speaks version {answer.protocol_version} of ACP, not {PROTOCOL_VERSION}"
            )
        self._can = answer.agent_capabilities or self._can

    async def _tool_servers(self) -> list[Json]:
        if not self.launch.tools:
            return []
        server = ToolServer(self.bridge, self.launch.tools, self._open_desk)
        over_http = bool(self._can.mcp_capabilities and self._can.mcp_capabilities.http)
        return [await server.start(over_http=over_http)]

    async def _resume(self, session: str, setting: Json) -> bool:
        if self._can.session_capabilities and self._can.session_capabilities.resume is not None:
            method = "session/resume"
        elif self._can.load_session:
            method = "session/load"  # which replays the history, to a harness with no desk
        else:
            return False
        try:
            await self._peer.request(method, {"sessionId": session, **setting})
        except RequestError as error:
            self.bridge.log.warning("session not resumed", cause=self.launch.mask(str(error)))
            return False
        return True

    async def _set_options(self) -> None:
        for option, value in self.launch.entry.options.items():
            kind = {"type": "boolean"} if isinstance(value, bool) else {}
            params = {"sessionId": self.session, "configId": option, "value": value, **kind}
            try:
                await self._peer.request("session/set_config_option", params)
            except RequestError as error:
                raise PeerEnded(f"refused the option {option}: {_words(error)}") from None

    async def _wait_unless_silent(self, answered: anyio.Event, desk: Desk) -> None:
        """A harness that waits for a tool, or for a person, is not silent."""
        patience = self.launch.entry.silence_timeout_sec
        while not answered.is_set():
            since = anyio.current_time()
            while (deadline := max(since, self._peer.last_heard) + patience) > anyio.current_time():
                with anyio.CancelScope(deadline=deadline):
                    await answered.wait()
                    return
            if not desk.busy:
                raise PeerEnded(f"said nothing for {patience:g} s (silence_timeout_sec)")

    def _open_desk(self) -> Desk:
        if self.desk is None:
            raise HostError("No turn is running.")
        return self.desk

    async def _on_request(self, method: str, params: Json) -> Json:
        if self.desk is None and method == "session/request_permission":
            return {"outcome": {"outcome": "cancelled"}}
        return await self._open_desk().answer(method, params)

    def _on_notification(self, method: str, params: Json) -> None:
        if self.desk and method == "session/update" and params.get("sessionId") == self.session:
            with suppress(ValidationError):  # a kind of update that is newer than hostd
                self.desk.report.update(schema.SessionNotification.model_validate(params).update)

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except PeerEnded as error:
            cause = self._peer.stdio.explain(str(error))
        except RequestError as error:
            cause = f"failed: {_words(error)}"
            if error.code == _AUTH_REQUIRED:
                cause += " Log in with its own command, or give it a key under its `env`."
        except ValidationError as error:
            cause = f"sent an answer that is not ACP: {first_problem(error)}."
        else:
            return
        message = self.launch.mask(f"The harness {self.launch.name} {cause}")
        raise HostError(message, kind="harness_failed")


def _words(error: RequestError) -> str:
    """JSON-RPC fixes the wording of its own errors, so the cause may be in their data."""
    data = error.data.get("details") if isinstance(error.data, dict) else error.data
    return (f"{error}: {data}" if isinstance(data, str) else str(error))[:2_000]
