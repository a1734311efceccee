"""The methods of both clients: a generated one for each built-in RPC method, and shortcuts."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Unpack

from ._generated import GeneratedMethods
from ._remote import Request, remote

if TYPE_CHECKING:
    from . import types


class Methods(GeneratedMethods):
    """Shortcuts for common calls. They take positional arguments and relative paths."""

    @remote
    def info(self) -> Request[types.HostInfo]:
        return Request("host.info")

    @remote
    def resources(self) -> Request[types.Resources]:
        return Request("host.resources")

    @remote
    def shutdown(self) -> Request[object]:
        """Ask the daemon to stop. `stop_daemon` also waits until it has."""
        return Request("host.shutdown")

    @remote
    def list_plugins(self) -> Request[types.Plugins]:
        return Request("plugin.list")

    @remote
    def load_plugin(
        self, name: str | None = None, *, path: str | os.PathLike[str] | None = None
    ) -> Request[types.Plugin]:
        return Request("plugin.load", name=name, path=path and os.path.abspath(path))

    @remote
    def unload_plugin(self, name: str) -> Request[types.Problems]:
        return Request("plugin.unload", name=name)

    @remote
    def describe_model(
        self,
        session_id: str | None = None,
        *,
        env: Mapping[str, str] | None = None,
        prepare: bool | None = None,
    ) -> Request[types.Model]:
        return Request("model.describe", session_id=session_id, env=env, prepare=prepare)

    @remote
    def create_session(
        self, cwd: str | os.PathLike[str] = ".", **options: Unpack[types.SessionOptions]
    ) -> Request[types.SessionRef]:
        """Pass `env=os.environ` to have this process's PATH and keys apply, not the daemon's."""
        return Request("session.create", cwd=os.path.realpath(cwd), **options)

    @remote
    def list_sessions(
        self, *, cwd: str | os.PathLike[str] | None = None, limit: int | None = None
    ) -> Request[types.Sessions]:
        """Newest first."""
        return Request("session.list", cwd=cwd and os.path.realpath(cwd), limit=limit)

    @remote
    def get_session(self, session_id: str) -> Request[types.Session]:
        return Request("session.get", session_id=session_id)

    @remote
    def update_session(
        self, session_id: str, **settings: Unpack[types.SessionChanges]
    ) -> Request[object]:
        return Request("session.update", session_id=session_id, **settings)

    @remote
    def close_session(self, session_id: str) -> Request[object]:
        return Request("session.close", session_id=session_id)

    @remote
    def read_events(
        self, session_id: str, *, after: int | None = None, limit: int | None = None
    ) -> Request[types.Events]:
        """One page of the session's log."""
        return Request("session.events", session_id=session_id, after=after, limit=limit)

    @remote
    def subscribe(self, session_id: str, *, after: int | None = None) -> Request[object]:
        """Have new events sent to `events`, and with `after` the logged ones past that `seq`."""
        return Request("session.subscribe", session_id=session_id, after=after)

    @remote
    def unsubscribe(self, session_id: str) -> Request[object]:
        return Request("session.unsubscribe", session_id=session_id)

    @remote
    def run_turn(
        self, session_id: str, input: types.Input, **options: Unpack[types.TurnOptions]
    ) -> Request[types.TurnResult]:
        """Run a turn to its end. A turn that fails is a result, not an exception."""
        return Request("turn.run", session_id=session_id, input=input, **_named(options))

    @remote
    def start_turn(
        self, session_id: str, input: types.Input, **options: Unpack[types.TurnOptions]
    ) -> Request[types.TurnRef]:
        """Begin a turn that outlives this connection."""
        return Request("turn.start", session_id=session_id, input=input, **_named(options))

    @remote
    def wait_turn(
        self, session_id: str, turn_id: str, *, output_schema: Any = None
    ) -> Request[types.TurnResult]:
        """Wait for a turn's end. Pass the type that it was started with, to get an instance."""
        return Request(
            "turn.wait", session_id=session_id, turn_id=turn_id, output_schema=output_schema
        )

    @remote
    def steer_turn(self, session_id: str, input: types.Input) -> Request[object]:
        return Request("turn.steer", session_id=session_id, input=input)

    @remote
    def cancel_turn(self, session_id: str) -> Request[object]:
        return Request("turn.cancel", session_id=session_id)

    @remote
    def list_approvals(self) -> Request[types.Approvals]:
        """Those that wait for an answer, in all sessions."""
        return Request("approval.list")

    @remote
    def subscribe_approvals(self) -> Request[types.Approvals]:
        """List those that wait, and have each later `approval.event` sent to `notifications`."""
        return Request("approval.subscribe")

    @remote
    def respond(
        self, approval_id: str, decision: types.Decision, reason: str | None = None
    ) -> Request[object]:
        """Answer an approval. The first answer wins."""
        return Request(
            "approval.respond", approval_id=approval_id, decision=decision, reason=reason
        )

    @remote
    def list_tools(self, session_id: str) -> Request[types.Tools]:
        return Request("tool.list", session_id=session_id)

    @remote
    def attach_tools(self, session_id: str, tools: Iterable[Callable[..., Any]]) -> Request[object]:
        """Give a session typed functions as tools. They run whenever this client waits."""
        return Request("tool.attach", session_id=session_id, tools=list(tools))

    @remote
    def call_tool(
        self, session_id: str, name: str, arguments: Mapping[str, Any]
    ) -> Request[types.ToolResult]:
        """Call a tool through the gate, as a model would."""
        return Request("tool.call", session_id=session_id, name=name, arguments=arguments)


def _named(options: types.TurnOptions) -> dict[str, Any]:
    """The options with a `turn_id`, which makes the request safe to repeat."""
    return {**options, "turn_id": options.get("turn_id") or f"turn-{os.urandom(8).hex()}"}
