"""The ports of this machine at which a command's server must never appear.

It would get what is meant for the real server: a provider's key, or the token of hostd's pages.
"""

from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from runtime_bridge import HostError

from ..config.schema import Config
from ..home import Home
from ..models.routes import KNOWN, provider_config


def reserved_ports(home: Home, config: Config, env: Mapping[str, str]) -> tuple[int, ...]:
    """Return hostd's HTTP port, and those of the providers and proxies, running or not."""
    ports = {config.http_port}
    with suppress(OSError, ValueError):
        ports.add(int(home.http_port.read_text()))
    urls = [value for name, value in env.items() if name.lower().endswith("_proxy")]
    for name in {*KNOWN, *config.model_providers}:
        with suppress(HostError):
            urls.append(provider_config(config, name, env).base_url)
    for url in urls:
        with suppress(ValueError):
            parts = urlsplit(url.strip())
            ports.add(parts.port or {"http": 80, "https": 443}.get(parts.scheme, 0))
    return tuple(filter(None, ports))
