"""Decides which provider and model a session uses. Pure: secrets come through a function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from runtime_bridge import HostError, ModelError, ModelRoute

from ..config.schema import Config, ProviderConfig
from ..sessions.destination import Destination, Destinations

Secrets = Callable[[str], str | None]

_EFFORTS = {"ultra": "xhigh"}
"""Codex's own levels, each with what it sends to a server."""


@dataclass(frozen=True, slots=True)
class KnownProvider:
    """The defaults of a built-in provider."""

    base_url: str
    wire_api: str
    env_key: str | None = None
    model: str | None = None


FALLBACK = "local"
"""The provider for those who have no key and have configured none. It runs .gguf files."""

# With nothing configured, the first of these whose key is set is used.
KNOWN = {
    "openai": KnownProvider(
        "https://api.openai.com/v1", "responses", "OPENAI_API_KEY", "gpt-6.2-sol"
    ),
    "anthropic": KnownProvider(
        "https://api.anthropic.com/v1", "anthropic", "ANTHROPIC_API_KEY", "claude-sonnet-5-6"
    ),
    "deepseek": KnownProvider(
        "https://api.deepseek.com/v1", "chat", "DEEPSEEK_API_KEY", "deepseek-flash"
    ),
    "openrouter": KnownProvider(
        "https://openrouter.ai/api/v1", "chat", "OPENROUTER_API_KEY", "openrouter/auto"
    ),
    "ollama": KnownProvider("http://localhost:11434/v1", "chat"),
    "lmstudio": KnownProvider("http://localhost:1234/v1", "chat"),
    FALLBACK: KnownProvider("", "local", model=""),
}


_VENDORS = ("openai", "anthropic", "deepseek")  # each serves one family of models
_ROUTER = "openrouter"  # names each model as VENDOR/MODEL


@dataclass(frozen=True, slots=True)
class Choice:
    """What a session or its agent says about the model. None leaves it to the configuration."""

    model: str | None = None
    provider: str | None = None
    history: Destinations | None = None
    """Where nobody names a provider, this decides, and a default does not."""
    config: Config | None = None
    """The configuration with the session's overrides."""


def provider_keys(config: Config) -> set[str]:
    """The variables that hold some provider's secret."""
    names = {known.env_key for known in KNOWN.values()}
    for provider in config.model_providers.values():
        names |= {provider.env_key, *provider.env_http_headers.values()}
    return {name for name in names if name}


def destination(
    config: Config, choice: Choice, env: Mapping[str, str], secret: Secrets
) -> tuple[Destination, bool]:
    """The provider and model to use, and whether they are a default that nobody chose."""
    name, model = choice.provider or config.model_provider, choice.model
    if model is None and name == config.model_provider:
        model = config.model
    if model and (prefixed := _split_provider(model, config)):
        name, model = prefixed
    by_default = name is None
    history = choice.history
    last = history.destination if history else None
    if name is None:
        name = _default_provider(config, model, secret)
        if history and last and name != last.provider:
            newly_named = choice.model if choice.model != history.named_model else None
            if not (newly_named and _asks_for(newly_named, name, last, config)):
                name, model, by_default = last.provider, newly_named or last.model, False
        elif history and not last:
            name = _provider_of_unlogged(config, history, name, env, secret)
    if name is None:
        raise ModelError(
            "auth",
            f"The model {model!r} has no provider. Set its key (OPENAI_API_KEY, say), set"
            f" model_provider in config.toml, or name it as in ollama:{model}.",
        )
    moved_to = _moved_to(config, name, env, last)
    if model is None:
        model = KNOWN[name].model if name in KNOWN else None
    if model is None and last and last.provider == name:
        model = last.model
    if model is None:
        raise HostError(
            f'No model is named for the provider {name!r}. Set model = "..." in config.toml,'
            " or pass --model.",
            kind="invalid_config",
        )
    if name in _VENDORS and provider_config(config, name, env).base_url == KNOWN[name].base_url:
        model = model.removeprefix(f"{name}/")
    return Destination(name, model, moved_to), by_default


def resolve(
    config: Config, choice: Choice, env: Mapping[str, str], secret: Secrets
) -> tuple[ModelRoute, str | None]:
    """The route, and a notice if it was chosen for the user."""
    chosen, by_default = destination(config, choice, env, secret)
    name, model = chosen.provider, chosen.model
    provider = provider_config(config, name, env)
    retries = provider.request_max_retries, provider.stream_max_retries
    effort = (config.model_reasoning_effort or "").strip().lower()
    from_env = {header: secret(variable) for header, variable in provider.env_http_headers.items()}
    route = ModelRoute(
        provider=name,
        wire_api=provider.wire_api.strip().lower(),
        model=model,
        base_url=provider.base_url.strip(),
        api_key=(key := _api_key(name, provider, secret)),
        audited={
            "secret": (provider.env_key or f"provider:{name}") if key or provider.auth else None
        },
        headers=provider.http_headers | {name: value for name, value in from_env.items() if value},
        query=provider.query_params,
        env=env,
        context_window=config.model_context_window,
        edit_style=config.model_edit_style,
        max_output_tokens=config.model_max_output_tokens,
        reasoning_effort=_EFFORTS.get(effort, effort) or None,
        idle_timeout=provider.stream_idle_timeout_ms / 1000,
        max_retries=max((count for count in retries if count is not None), default=None),
    )
    notice = f"Using {model} from {name}, because {provider.env_key} is set."
    return route, notice if by_default and provider.env_key else None


def providers_in_use(config: Config, env: Mapping[str, str], secret: Secrets) -> list[str]:
    """The providers that the user has set up: in config.toml, with a key, or with a URL."""
    moved = [name for name in KNOWN if env.get(f"{name.upper()}_BASE_URL")]
    return list(dict.fromkeys([*config.model_providers, *_with_key(secret), *moved]))


def provider_config(config: Config, name: str, env: Mapping[str, str]) -> ProviderConfig:
    own, known = config.model_providers.get(name), KNOWN.get(name)
    if own and (own.base_url or not known):
        return own  # a known name with another URL must not inherit the known key
    if known is None:
        raise HostError(
            f"There is no provider {name!r}. Add [model_providers.{name}] to config.toml, or choose"
            f" from: {', '.join(sorted({*KNOWN, *config.model_providers}))}"
            " (as in --model PROVIDER:MODEL).",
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


def _default_provider(config: Config, model: str | None, secret: Secrets) -> str | None:
    if model and model.lower().endswith(".gguf"):
        return FALLBACK
    if len(config.model_providers) == 1:
        return next(iter(config.model_providers))
    if with_key := _with_key(secret):
        return _provider_among(with_key, model, config, secret)
    return None if model and "/" not in model else FALLBACK


def _provider_among(with_key: list[str], model: str | None, config: Config, secret: Secrets) -> str:
    """Choose by the model's name. A vendor gets another's model only if it is really a relay."""
    if "/" in (model or "") and _ROUTER in with_key:
        return _ROUTER
    maker = next((name for name in _VENDORS if _is_family_of(name, model)), None)
    if maker in with_key:
        return maker
    for name in with_key:
        moved = secret(f"{name.upper()}_BASE_URL") or (name == "openai" and config.openai_base_url)
        if maker is None or moved or name == _ROUTER or name in config.model_providers:
            return name
    return maker or with_key[0]  # whose missing key is then the error


def _with_key(secret: Secrets) -> list[str]:
    return [name for name, known in KNOWN.items() if known.env_key and secret(known.env_key)]


def _is_family_of(name: str, model: str | None) -> bool:
    return (KNOWN[name].model or "").partition("-")[0] == (model or "").removeprefix(
        f"{name}/"
    ).partition("-")[0]


def _asks_for(model: str, name: str | None, last: Destination, config: Config) -> bool:
    """Whether naming this model chooses a provider. A relay may serve any vendor's models."""
    if name == FALLBACK:
        return model.lower().endswith(".gguf")
    relay = last.moved_to or last.provider in config.model_providers
    if relay or last.provider not in (*_VENDORS, FALLBACK):
        return False
    if name == _ROUTER:
        return "/" in model and last.provider != FALLBACK
    return name is not None and name in _VENDORS and _is_family_of(name, model)


def _provider_of_unlogged(
    config: Config,
    history: Destinations,
    default: str | None,
    env: Mapping[str, str],
    secret: Secrets,
) -> str | None:
    """The provider that a session from 0.1.0 must have used. Raises if that is not certain."""
    candidates = {*config.model_providers, *_with_key(secret)}
    if not candidates:
        return default
    if host := history.audited_host:
        urls = {name: provider_config(config, name, env).base_url for name in candidates}
        candidates = {name for name, url in urls.items() if urlsplit(url.strip()).hostname == host}
    if len(candidates) == 1:
        return candidates.pop()
    raise HostError(
        "This session's log does not say which provider it used, so nothing was sent. Name one,"
        " as in --model PROVIDER:MODEL, or set model_provider in config.toml.",
        kind="invalid_config",
    )


def _moved_to(
    config: Config, name: str, env: Mapping[str, str], last: Destination | None
) -> str | None:
    """The host in a built-in provider's variable. To lack the variable is not a choice."""
    variable, url = f"{name.upper()}_BASE_URL", provider_config(config, name, env).base_url
    if name not in KNOWN:
        return None
    if url != KNOWN[name].base_url:
        return urlsplit(url.strip()).hostname if url == env.get(variable) else None
    if last and last.provider == name and last.moved_to and url != env.get(variable):
        raise HostError(
            f"This session reached {name} at {last.moved_to}, through {variable}, which is not set"
            f" now. Set it again, or set it to {url} to move the session there.",
            kind="invalid_config",
        )
    return None


def _api_key(name: str, provider: ProviderConfig, secret: Secrets) -> str | None:
    variable = provider.env_key or ("OPENAI_API_KEY" if provider.requires_openai_auth else None)
    key = (secret(variable) if variable else None) or provider.experimental_bearer_token
    if variable and not key and not provider.auth:
        raise ModelError(
            "auth",
            f"The provider {name!r} needs a key. Export {variable}, or run `hostd login {name}`.",
        )
    return key
