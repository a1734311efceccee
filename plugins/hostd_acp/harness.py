"""One running harness, and the one session of its own that it holds."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version

import anyio
from acp import PROTOCOL_VERSION, RequestError, schema
from pydantic import ValidationError

from runtime_bridge import HostError, PeerEnded, Process, RuntimeBridge

from .entries import first_problem
from .launch import HarnessLaunch
from .peer import HarnessConnection, Json
from .request_handler import RequestHandler
from .resume_points import ResumePoint
from .tool_server import ToolServer
from .usage import read_usage

_AUTH_REQUIRED = -32000
_CANCEL_TIMEOUT = 1.0


class Harness:
    """A running harness process, with its one ACP session."""

    def __init__(self, bridge: RuntimeBridge, launch: HarnessLaunch, process: Process) -> None:
        self.bridge = bridge
        self.launch = launch
        self.session = ""
        self.resume_point: ResumePoint | None = None
        """The resume point after its last turn."""
        self.handler: RequestHandler | None = None
        """Handles its requests while a prompt runs. At other times they are refused."""
        self._capabilities = schema.AgentCapabilities()
        self._peer = HarnessConnection(bridge, process, self._on_request, self._on_notification)

    @property
    def alive(self) -> bool:
        return not (self._peer.ended or self.bridge.closed)

    @property
    def takes_images(self) -> bool:
        prompts = self._capabilities.prompt_capabilities
        return bool(prompts and prompts.image)

    async def open(self, earlier_session: str | None) -> bool:
        """Initialize, then resume or create a session. Return true if it was resumed."""
        entry = self.launch.entry
        with self._explaining_failure():
            with anyio.move_on_after(entry.startup_timeout_sec):
                await self._initialize()
                setting = {"cwd": self.launch.workspace, "mcpServers": self._tool_servers()}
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

    async def greet(self, timeout: float) -> str:
        """Only initialize it, and return its name and version if it tells them."""
        with self._explaining_failure():
            with anyio.move_on_after(timeout):
                agent = (await self._initialize()).agent_info
                return f"{agent.name} {agent.version}" if agent else ""
            raise PeerEnded(f"did not start within {timeout:g} s")

    async def prompt(self, handler: RequestHandler, blocks: list[Json]) -> str:
        """Send a prompt and return the stop reason.

        If the caller is cancelled, notify the harness and wait briefly for its last updates.
        """
        self.handler = handler
        reply: str | Exception = PeerEnded("was stopped")
        answered = anyio.Event()

        async def ask() -> None:
            nonlocal reply
            try:
                params = {"sessionId": self.session, "prompt": blocks}
                answer = await self._peer.request("session/prompt", params)
                stop_reason = schema.PromptResponse.model_validate(answer).stop_reason
                handler.report.end_prompt(stop_reason, read_usage(answer.get("usage")))
                reply = stop_reason
            except Exception as error:  # raised again in the turn, also if it is a bug of ours
                reply = error
            finally:
                answered.set()

        self.bridge.spawn(ask)
        try:
            with self._explaining_failure():
                await self._wait_unless_silent(answered, handler)
                if isinstance(reply, Exception):
                    raise reply
                return reply
        finally:
            if not answered.is_set():
                handler.report.cancelled = True
                with anyio.move_on_after(_CANCEL_TIMEOUT, shield=True):
                    await self._peer.notify("session/cancel", {"sessionId": self.session})
                    await handler.close()
                    await answered.wait()
            self.handler = None

    async def _initialize(self) -> schema.InitializeResponse:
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
        self._capabilities = answer.agent_capabilities or self._capabilities
        return answer

    def _tool_servers(self) -> list[Json]:
        if not (self.launch.tools and self.launch.guard):
            return []
        added = self.launch.entry.preset.added_to_results
        server = ToolServer(self.bridge, self.launch.tools, self._current_handler, added)
        self.launch.guard.admit_own_port(server.port)
        mcp = self._capabilities.mcp_capabilities
        return [server.described(over_http=bool(mcp and mcp.http))]

    async def _resume(self, session: str, setting: Json) -> bool:
        sessions = self._capabilities.session_capabilities
        if sessions and sessions.resume is not None:
            method = "session/resume"
        elif self._capabilities.load_session:
            method = "session/load"  # it replays the history, which is ignored outside a prompt
        else:
            return False
        try:
            await self._peer.request(method, {"sessionId": session, **setting})
        except RequestError as error:
            self.bridge.log.warning("session not resumed", cause=self.launch.mask(str(error)))
            return False
        return True

    async def _set_options(self) -> None:
        entry = self.launch.entry
        for option, value in (entry.preset.options | entry.options).items():
            kind = {"type": "boolean"} if isinstance(value, bool) else {}
            params = {"sessionId": self.session, "configId": option, "value": value, **kind}
            try:
                await self._peer.request("session/set_config_option", params)
            except RequestError as error:
                if option in entry.options:
                    raise PeerEnded(f"refused the option {option}: {_error_text(error)}") from None

    async def _wait_unless_silent(self, answered: anyio.Event, handler: RequestHandler) -> None:
        """Wait for the answer, up to the silence timeout. Time in a call or approval is exempt."""
        timeout = self.launch.entry.silence_timeout_sec
        while not answered.is_set():
            since = anyio.current_time()
            while (deadline := max(since, self._peer.last_heard) + timeout) > anyio.current_time():
                with anyio.CancelScope(deadline=deadline):
                    await answered.wait()
                    return
            if not handler.busy:
                raise PeerEnded(f"said nothing for {timeout:g} s (silence_timeout_sec)")

    def _current_handler(self) -> RequestHandler:
        if self.handler is None:
            raise HostError("No turn is running.")
        return self.handler

    async def _on_request(self, method: str, params: Json) -> Json:
        if self.handler is None and method == "session/request_permission":
            return {"outcome": {"outcome": "cancelled"}}
        return await self._current_handler().answer(method, params)

    def _on_notification(self, method: str, params: Json) -> None:
        if self.handler and method == "session/update" and params.get("sessionId") == self.session:
            with suppress(ValidationError):  # a kind of update that is newer than hostd
                self.handler.report.update(schema.SessionNotification.model_validate(params).update)

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except PeerEnded as error:
            cause = self._peer.stdio.explain(str(error))
        except RequestError as error:
            cause = f"failed: {_error_text(error)}"
            if error.code == _AUTH_REQUIRED:
                cause = f"{cause.rstrip('.')}. {self.launch.entry.preset.log_in}"
        except ValidationError as error:
            cause = f"sent an answer that is not ACP: {first_problem(error)}."
        else:
            return
        message = self.launch.mask(f"The harness {self.launch.name} {cause}")
        raise HostError(message, kind="harness_failed")


def _error_text(error: RequestError) -> str:
    """Return an error's text. JSON-RPC's standard messages are fixed, so add its data."""
    data = error.data.get("details") if isinstance(error.data, dict) else error.data
    return (f"{error}: {data}" if isinstance(data, str) else str(error))[:2_000]
