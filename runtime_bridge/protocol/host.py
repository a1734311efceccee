"""Results of `host.*`, `http.url` and `rpc.discover`."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict


class HostInfo(TypedDict):
    """Which hostd this is, and what it is doing."""

    version: str
    build: str
    pid: int
    home: str
    started: str
    private: bool
    """It serves one command, and is not the daemon."""
    busy: bool
    """Stopping it would end a turn, a keep-alive or a plugin that was loaded by hand."""
    turns: int
    clients: int
    kept_alive_by: list[str]
    """The reasons given to `host.keep_alive`, and the configured plugins with work of their own."""
    warnings: list[str]
    restart_error: str | None
    """Why the new build of the last restart did not start, so that this one went on."""
    wants_environment: bool
    """The configuration names variables that the daemon lacks: call `host.offer_environment`."""


class HandOver(TypedDict):
    """The daemon is about to go on in a new process."""

    turns: int
    """How many turns go on there."""


class TakenVariables(TypedDict):
    """The names of the offered variables that the daemon took."""

    taken: list[str]


class Resource(TypedDict):
    """One thing that the Host owns, such as a task, a timer or a process."""

    kind: str
    name: str
    owner: str
    generation: int
    scope: str
    depth: int
    site: str
    """The file and line that acquired it."""
    memory_mb: NotRequired[float]
    """For a `worker`, its resident memory."""


class ResourceProblem(TypedDict):
    """A resource that failed or did not end cleanly."""

    time: str
    owner: str
    generation: int
    kind: str
    name: str
    site: str
    message: str
    abandoned: bool
    """It did not end in time, and the Host stopped waiting for it."""


class Resources(TypedDict):
    """Everything that the Host owns, depth first, and its latest problems."""

    counts: dict[str, int]
    items: list[Resource]
    problems: list[ResourceProblem]


class DoctorCheck(TypedDict):
    """One line of `hostd doctor`."""

    name: str
    status: Literal["ok", "warning", "error"]
    detail: str
    fix: str | None


class DoctorChecks(TypedDict):
    """Each plugin's checks of what it depends on."""

    checks: list[DoctorCheck]


class HttpUrl(TypedDict):
    """The address under which plugins' routes are served."""

    url: str


class MethodDescription(TypedDict):
    """An OpenRPC method object. `x-owner` names the plugin that serves it."""

    name: str
    description: str
    params: list[dict[str, Any]]
    result: dict[str, Any]


class ApiDescription(TypedDict):
    """An OpenRPC document. `x-notifications` has the schema of each notification's params."""

    openrpc: str
    info: dict[str, str]
    methods: list[MethodDescription]
    components: dict[str, Any]
