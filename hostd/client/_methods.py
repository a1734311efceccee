"""The Host's methods with their types, declared once: blocking on one client, async on the other.

Whatever has no name here, a plugin's methods included, is a `call` away.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Coroutine, Mapping
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, Unpack, overload

if TYPE_CHECKING:
    from . import types
    from ._async import Client
    from ._sync import SyncClient

P = ParamSpec("P")
R = TypeVar("R")


class Request(Generic[R]):
    """A call whose result is an `R`. A parameter that is None is left to the Host's default."""

    def __init__(self, method: str, /, **params: object) -> None:
        self.method = method
        self.params = {name: value for name, value in params.items() if value is not None}


class remote(Generic[P, R]):
    """Turns a method that builds a `Request` into one that makes it."""

    def __init__(self, build: Callable[Concatenate[Any, P], Request[R]]) -> None:
        @functools.wraps(build)
        def method(client: Any, /, *args: P.args, **kwargs: P.kwargs) -> Any:
            request = build(client, *args, **kwargs)
            return client.call(request.method, request.params)

        self._method = method

    @overload
    def __get__(self, client: SyncClient, owner: type) -> Callable[P, R]: ...
    @overload
    def __get__(self, client: Client, owner: type) -> Callable[P, Coroutine[Any, Any, R]]: ...
    def __get__(self, client: object, owner: type) -> Any:
        return self._method.__get__(client, owner)


class Methods:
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
        self, session_id: str | None = None, *, env: Mapping[str, str] | None = None
    ) -> Request[types.Model]:
        return Request("model.describe", session_id=session_id, env=env)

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
        self, session_id: str, **settings: Unpack[types.SessionSettings]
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
        return Request("turn.run", session_id=session_id, input=input, **options)

    @remote
    def start_turn(
        self, session_id: str, input: types.Input, **options: Unpack[types.TurnOptions]
    ) -> Request[types.TurnRef]:
        """Begin a turn that outlives this connection."""
        return Request("turn.start", session_id=session_id, input=input, **options)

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
    def call_tool(
        self, session_id: str, name: str, arguments: Mapping[str, Any]
    ) -> Request[types.ToolResult]:
        """Call a tool through the gate, as a model would."""
        return Request("tool.call", session_id=session_id, name=name, arguments=arguments)
