"""The contract between the code that asks a model and the providers that reach one."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

from ..protocol.errors import HostError
from .surface import Message, SurfaceItem
from .tools import EditStyle, ToolSpec
from .turn_events import ModelDelta, Usage

FailureKind: TypeAlias = Literal[
    "auth",
    "quota",
    "rate_limit",
    "overload",
    "network",
    "window_exceeded",
    "refusal",
    "bad_request",
]

_PATCH_MODELS = re.compile(r"(?<![a-z0-9])(gpt-?(4\.1|[5-9]|[12]\d|oss)|o[34](?![a-z0-9])|codex)")


class ModelError(HostError):
    """A model request failed. The Host retries `rate_limit`, `overload` and `network`.

    `retry_after` is the seconds that the server wants to pass first; infinity forbids a retry.
    `context_window` is the window that a `window_exceeded` error names. The Host remembers it.
    """

    def __init__(
        self,
        kind: FailureKind,
        message: str,
        retry_after: float | None = None,
        *,
        context_window: int | None = None,
    ) -> None:
        super().__init__(message, kind=kind)
        self.retry_after = retry_after
        self.context_window = context_window


@dataclass(frozen=True, slots=True, kw_only=True)
class Price:
    """US dollars for a million tokens. A cache price of None is the same as `input`."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None
    above: int = 0
    """It applies to the whole of each request with more input tokens than this."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelInfo:
    """What is known about a model without asking the model itself."""

    context_window: int | None = None
    max_output_tokens: int | None = None
    prices: tuple[Price, ...] = ()
    """One for each tier. Empty if the price is unknown."""
    reports_cost: bool = False
    """Whether each response states its own cost."""
    window_hint: str | None = None
    """A sentence that says how to raise the window, where the user can."""
    notice: str | None = None
    """A line that the user should read before relying on this model."""
    consent: str | None = None
    """A yes-or-no question to ask at a terminal before the first request, such as to download."""


@dataclass(frozen=True, slots=True)
class ModelRoute:
    """Where a session's model requests go. It holds secrets, so it is never logged."""

    provider: str
    """The name of the entry under `[model_providers]`."""
    wire_api: str
    """The name under which a plugin registered the provider for it."""
    model: str
    _: KW_ONLY
    base_url: str = ""
    api_key: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    query: Mapping[str, str] = field(default_factory=dict, repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The session's environment, for its proxy and CA variables."""
    context_window: int | None = None
    max_output_tokens: int | None = None
    reasoning_effort: str | None = None
    idle_timeout: float = 300.0
    """Seconds of silence after which a stream counts as broken."""
    max_retries: int | None = None
    """None leaves it to the Host, which waits longer if the route is `unattended`."""
    unattended: bool = False
    info: ModelInfo = field(default_factory=ModelInfo)
    edit_style: EditStyle | None = None
    """How the model edits files, if the user said so."""
    audited: Mapping[str, str | None] = field(default_factory=dict, compare=False)
    """For the audit record of each request: the `agent`, its `runtime`, and the `secret`'s name."""

    @property
    def trained_on_apply_patch(self) -> bool:
        """Whether the model knows Codex's patch format, as OpenAI's do since GPT-4.1."""
        if self.edit_style:
            return self.edit_style == "patch"
        return bool(_PATCH_MODELS.search(self.model.lower()))

    @property
    def origin(self) -> str:
        """Identifies the wire format, provider and model, for `ProviderData`."""
        return f"{self.wire_api}:{self.provider}:{self.model}"


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """One request to a model: where it goes, the conversation, and the tools on offer."""

    route: ModelRoute
    instructions: str
    surface: Sequence[SurfaceItem]
    _: KW_ONLY
    tools: Sequence[ToolSpec] = ()
    cache_key: str | None = None
    """The same for all requests that share a prefix."""
    output_schema: Mapping[str, Any] | None = None
    """The JSON Schema of the final answer, for a provider that can enforce one."""


@dataclass(frozen=True, slots=True)
class ModelResponse:
    """A model's complete answer to one request."""

    message: Message
    """Each of its calls has an id that no earlier call on the surface has."""
    _: KW_ONLY
    usage: Usage = field(default_factory=Usage)
    truncated: bool = False
    """Whether the model reached its output limit."""


OnDelta: TypeAlias = Callable[[ModelDelta], None]


class Provider(ABC):
    """A client for one model API's wire format. Register it with `add_provider`."""

    @abstractmethod
    async def complete(self, request: ModelRequest, on_delta: OnDelta) -> ModelResponse:
        """Make one attempt, and raise `ModelError` if it fails. Retrying is the Host's job."""

    async def describe(self, route: ModelRoute) -> ModelInfo:
        """Return what is known about a route. It is called before each turn, so keep it quick."""
        return ModelInfo()

    async def prepare(self, route: ModelRoute) -> ModelInfo:
        """Like `describe`, but a request is about to follow, so it may load the model to know."""
        return await self.describe(route)

    async def list_models(self, route: ModelRoute) -> Mapping[str, ModelInfo]:
        """Return the models that the route's server offers, by name. It may raise `ModelError`."""
        return {}


class Models(Protocol):
    """The `models` service, which sends requests to the configured models."""

    async def route(self, session_id: str | None = None) -> ModelRoute:
        """Return the route of a session, or the Host's default route."""

    async def complete(
        self, request: ModelRequest, on_delta: OnDelta | None = None
    ) -> ModelResponse:
        """Send a request to the route's provider, and retry temporary failures."""
