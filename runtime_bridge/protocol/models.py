"""Results of `model.*`."""

from typing_extensions import TypedDict


class Model(TypedDict):
    """The model that a turn would use."""

    provider: str
    model: str
    wire_api: str
    context_window: int | None
    reasoning_effort: str | None
    notice: str | None
    """A line that the user should read before relying on this model."""
    consent: str | None
    """A yes-or-no question to ask before the first request, such as whether to download."""


class ListedModel(TypedDict):
    """A model that can be chosen, as `PROVIDER:MODEL`."""

    provider: str
    model: str
    context_window: int | None


class ModelList(TypedDict):
    """The models on offer."""

    models: list[ListedModel]
    problems: list[str]
    """Why a provider's list is missing."""


class ModelProvider(TypedDict):
    """A provider in config.toml, or a built-in one."""

    name: str
    base_url: str
    wire_api: str
    env_key: str | None
    model: str | None
    """Its default model."""
    configured: bool
    lacks_key: bool


class ModelProviders(TypedDict):
    """The configured providers, followed by the built-in ones."""

    providers: list[ModelProvider]


class ModelTest(TypedDict):
    """A model's answer to one short request."""

    provider: str
    model: str
    text: str
    seconds: float


class Usage(TypedDict, total=False):
    """Tokens used. Cached ones count as input, and reasoning ones as output."""

    input_tokens: int
    output_tokens: int
    cached_tokens: int
    reasoning_tokens: int
    cache_write_tokens: int
    cost: float | None
    """In US dollars, or null where the price is unknown."""
