"""Who trusts which certificates: the proxy the user's, and a command the proxy's as well."""

import hashlib
import os
import re
import ssl
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import anyio
import certifi

if TYPE_CHECKING:
    from .authority import Authority

_BUNDLE_VARIABLES = """
    SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT npm_config_cafile
    CARGO_HTTP_CAINFO AWS_CA_BUNDLE DENO_CERT CONDA_SSL_VERIFY HEX_CACERTS_PATH NIX_SSL_CERT_FILE
    HTTPLIB2_CA_CERTS
""".split()  # noqa: SIM905
"""Each replaces a program's certificates."""

JAVA_BUILD_VARIABLES: tuple[str, ...] = ("MAVEN_OPTS", "JAVA_OPTS")

JavaScope = Literal["none", "build tools", "all"]
"""Which Java programs can meet the proxy's certificates."""

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")
_MAX_FILE = 4 << 20


class Trust:
    """The certificates in force for a command. Those `inside` never verify a server for hostd."""

    def __init__(self, authority: "Authority", own: Iterable[Path], inside: Iterable[Path]) -> None:
        self.authority = authority
        system = dict.fromkeys(_certificates([_system_bundle()]))
        users = [each for each in dict.fromkeys(_certificates(own)) if each not in system]
        self._for_servers = [*users, *system]
        extra = [authority.certificate, *users, *_certificates(inside)]
        self._files = {
            "extra.pem": "\n".join([*extra, ""]).encode(),
            "all.pem": "\n".join([*extra, *system, ""]).encode(),
            "all.jks": _java_key_store([*extra, *system]),
        }

    def files(self, folder: Path) -> dict[Path, bytes]:
        """Return the files that a command needs in a folder, in order to trust the proxy."""
        wgetrc = os.fsencode(f"ca_certificate = {folder / 'all.pem'}\n")
        return {folder / name: data for name, data in {**self._files, "wgetrc": wgetrc}.items()}

    @staticmethod
    def variables(folder: Path, env: Mapping[str, str], *, java: JavaScope) -> dict[str, str]:
        """Return the variables that name those files. `env` is the command's."""
        variables = dict.fromkeys(_BUNDLE_VARIABLES, str(folder / "all.pem"))
        variables["NODE_EXTRA_CA_CERTS"] = str(folder / "extra.pem")
        variables["SYSTEM_WGETRC"] = str(folder / "wgetrc")
        if java == "none":
            return variables
        names, store = JAVA_BUILD_VARIABLES, str(folder / "all.jks")
        # Java prints this variable at each start, but only in it can a path be quoted.
        if java == "all" or store.split() != [store]:
            names, store = ("JAVA_TOOL_OPTIONS",), f'"{store}"'
        option = f"-Djavax.net.ssl.trustStore={store}"
        return variables | {name: f"{option} {env.get(name, '')}".strip() for name in names}

    async def toward_servers(self) -> ssl.SSLContext:
        """Return the client's side of TLS, which verifies the server's certificate and name."""
        return await anyio.to_thread.run_sync(lambda: self._context)

    @cached_property
    def _context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_alpn_protocols(["http/1.1"])
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as curl, git and pip do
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


def _java_key_store(certificates: Iterable[str]) -> bytes:
    """Encode certificates as JKS, with Java's usual password.

    `cryptography` could write a store, but it objects to some roots that systems still trust.
    """
    entries: list[bytes] = []
    for certificate in certificates:
        with suppress(ValueError):
            der, alias = ssl.PEM_cert_to_DER_cert(certificate.strip()), b"%08d" % len(entries)
            entries.append(struct.pack("!IH8sQH5sI", 2, 8, alias, 0, 5, b"X.509", len(der)) + der)
    store = struct.pack("!III", 0xFEEDFEED, 2, len(entries)) + b"".join(entries)
    checked = "changeit".encode("utf-16-be") + b"Mighty Aphrodite" + store
    return store + hashlib.sha1(checked, usedforsecurity=False).digest()


def _stamp(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_ctime_ns
    return 0
