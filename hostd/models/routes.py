"""Decides which provider and model a session uses. Pure: secrets come through a function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from runtime_bridge import HostError, ModelError, ModelRoute

from ..config.schema import Config, ProviderConfig

Secrets = Callable[[str], str | None]

_DEFAULT_RETRIES = 4


@dataclass(frozen=True, slots=True)
class KnownProvider:
    base_url: str
    wire_api: str
    env_key: str | None = None
    model: str | None = None


# With nothing configured, the first of these whose key is set is used.
KNOWN = {
    "openai": KnownProvider("https://api.openai.com/v1", "responses", "OPENAI_API_KEY", "gpt-5.5"),
    "anthropic": KnownProvider(
        "https://api.anthropic.com/v1", "anthropic", "ANTHROPIC_API_KEY", "claude-sonnet-5-6"
    ),
    "deepseek": KnownProvider(
        "https://api.deepseek.com/v1", "chat", "DEEPSEEK_API_KEY", "deepseek-v4-flash"
    ),
    "openrouter": KnownProvider(
        "https://openrouter.ai/api/v1", "chat", "OPENROUTER_API_KEY", "openrouter/auto"
    ),
    "ollama": KnownProvider("http://localhost:11434/v1", "chat"),
    "lmstudio": KnownProvider("http://localhost:1234/v1", "chat"),
    "local": KnownProvider("", "local", model=""),
}


@dataclass(frozen=True, slots=True)
class Choice:
    """What a session or its agent says about the model. None leaves it to the configuration."""

    model: str | None = None
    provider: str | None = None


def provider_keys(config: Config) -> set[str]:
    """The variables that hold some provider's secret."""
    names = {known.env_key for known in KNOWN.values()}
    for provider in config.model_providers.values():
        names |= {provider.env_key, *provider.env_http_headers.values()}
    return {name for name in names if name}


def resolve(
    config: Config, choice: Choice, env: Mapping[str, str], secret: Secrets
) -> tuple[ModelRoute, str | None]:
    """The route, and a notice if it was chosen for the user."""
    name, model = choice.provider or config.model_provider, choice.model
    if model is None and name == config.model_provider:
        model = config.model
    if model and (prefixed := _split_provider(model, config)):
        name, model = prefixed
    guessed = name is None
    name = name or _guess_provider(config, model, secret)
    provider = provider_config(config, name, env)
    if model is None:
        model = KNOWN[name].model if name in KNOWN else None
    if model is None:
        raise HostError(
            f'No model is named for the provider {name!r}. Set model = "..." in config.toml,'
            " or pass --model.",
            kind="invalid_config",
        )
    retries = provider.request_max_retries, provider.stream_max_retries
    from_env = {header: secret(variable) for header, variable in provider.env_http_headers.items()}
    route = ModelRoute(
        provider=name,
        wire_api=provider.wire_api.strip().lower(),
        model=model,
        base_url=provider.base_url.strip(),
        api_key=_api_key(name, provider, secret),
        headers=provider.http_headers | {name: value for name, value in from_env.items() if value},
        query=provider.query_params,
        env=env,
        context_window=config.model_context_window,
        max_output_tokens=config.model_max_output_tokens,
        reasoning_effort=config.model_reasoning_effort,
        idle_timeout=provider.stream_idle_timeout_ms / 1000,
        max_retries=max(
            (count for count in retries if count is not None), default=_DEFAULT_RETRIES
        ),
    )
    notice = f"Using {model} from {name}, because {provider.env_key} is set."
    return route, notice if guessed and provider.env_key else None


def provider_config(config: Config, name: str, env: Mapping[str, str]) -> ProviderConfig:
    own, known = config.model_providers.get(name), KNOWN.get(name)
    if own and (own.base_url or not known):
        return own  # a known name with another URL must not inherit the known key
    if known is None:
        raise HostError(
            f"There is no provider {name!r}. Add [model_providers.{name}] to config.toml, or choose"
            f" from: {', '.join(sorted({*KNOWN, *config.model_providers}))}.",
            kind="invalid_config",
        )
    moved = config.openai_base_url if name == "openai" else None
    base_url = moved or env.get(f"{name.upper()}_BASE_URL") or known.base_url
    defaults = {"base_url": base_url, "wire_api": known.wire_api, "env_key": known.env_key}
    return ProviderConfig.model_validate(
        defaults | (own.model_dump(exclude_unset=True) if own else {})
    )


def _split_provider(model: str, config: Config) -> tuple[str, str | None] | None:
    """`ollama:qwen3:8b` names a provider too."""
    name, colon, rest = model.partition(":")
    return (name, rest or None) if colon and name in {*KNOWN, *config.model_providers} else None


def _guess_provider(config: Config, model: str | None, secret: Secrets) -> str:
    if model and model.lower().endswith(".gguf"):
        return "local"
    if len(config.model_providers) == 1:
        return next(iter(config.model_providers))
    with_key = [name for name, known in KNOWN.items() if known.env_key and secret(known.env_key)]
    family = (model or "").partition("-")[0]
    for name in with_key:
        if (KNOWN[name].model or "").partition("-")[0] == family:
            return name
    if with_key:
        return with_key[0]
    if model and "/" not in model:
        raise ModelError(
            "auth",
            f"The model {model!r} has no provider. Set its key (OPENAI_API_KEY, say), set"
            f" model_provider in config.toml, or name it as in ollama:{model}.",
        )
    return "local"


def _api_key(name: str, provider: ProviderConfig, secret: Secrets) -> str | None:
    variable = provider.env_key or ("OPENAI_API_KEY" if provider.requires_openai_auth else None)
    key = (secret(variable) if variable else None) or provider.experimental_bearer_token
    if variable and not key and not provider.auth:
        raise ModelError(
            "auth",
            f"The provider {name!r} needs a key. Export {variable}, or run `hostd login {name}`.",
        )
    return key
