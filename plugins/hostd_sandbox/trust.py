"""Who trusts which certificates: the proxy the user's, and a command the proxy's as well."""

import os
import re
import ssl
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
import certifi

if TYPE_CHECKING:
    from .authority import Authority

BUNDLE_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"),
    *("npm_config_cafile", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT", "CONDA_SSL_VERIFY"),
)
"""Each replaces a program's certificates."""
EXTRA_VARIABLE = "NODE_EXTRA_CA_CERTS"

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")
_MAX_FILE = 4 << 20


class Trust:
    """The certificates in force for a command. Those `inside` never verify a server for hostd."""

    def __init__(self, authority: "Authority", own: Iterable[Path], inside: Iterable[Path]) -> None:
        self.authority = authority
        system = dict.fromkeys(_certificates([_system_bundle()]))
        users = [each for each in dict.fromkeys(_certificates(own)) if each not in system]
        self._for_servers = [*users, *system]
        self.extra = "\n".join([authority.certificate, *users, *_certificates(inside), ""])
        """What a command must trust besides the system's certificates."""
        self.bundle = "\n".join([self.extra, *system, ""])

    async def toward_servers(self) -> ssl.SSLContext:
        """Return the client's side of TLS, which verifies the server's certificate and name."""
        return await anyio.to_thread.run_sync(lambda: self._context)

    @cached_property
    def _context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_alpn_protocols(["http/1.1"])
        for certificate in self._for_servers:
            with suppress(ssl.SSLError):  # one that is damaged must not cost the others
                context.load_verify_locations(cadata=certificate)
        return context


class TrustStore:
    """Makes the authority when a command first needs it, and keeps recent `Trust` objects."""

    def __init__(self) -> None:
        self._authority: Authority | None = None
        self._making = anyio.Lock(fast_acquire=True)
        self._cached = lru_cache(maxsize=8)(self._make)

    async def trust(self, own: Sequence[Path], inside: Sequence[Path]) -> Trust:
        """Return the `Trust` for some certificate files, as they are now."""
        stamps = tuple(map(_stamp, (*own, *inside)))
        async with self._making:
            return await anyio.to_thread.run_sync(self._cached, tuple(own), tuple(inside), stamps)

    def _make(self, own: tuple[Path, ...], inside: tuple[Path, ...], _stamps: object) -> Trust:
        from .authority import Authority

        self._authority = self._authority or Authority()
        return Trust(self._authority, own, inside)


def _system_bundle() -> Path:
    """Some builds of Python know of none."""
    built_in = Path(ssl.get_default_verify_paths().openssl_cafile)
    usual = (Path("/etc/ssl/certs/ca-certificates.crt"), Path("/etc/pki/tls/certs/ca-bundle.crt"))
    return next(filter(Path.is_file, (*usual, built_in)), Path(certifi.where()))


def _certificates(paths: Iterable[Path]) -> Iterator[str]:
    """Yield only certificates, since a file may hold a private key beside them."""
    for path in paths:
        with suppress(OSError):
            for file in sorted(path.iterdir()) if path.is_dir() else [path]:
                if os.access(file, os.R_OK) and file.is_file():
                    with file.open(encoding="latin-1") as opened:
                        yield from _CERTIFICATE.findall(opened.read(_MAX_FILE))


def _stamp(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_ctime_ns
    return 0
