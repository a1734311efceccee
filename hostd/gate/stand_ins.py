"""Stand-ins for secrets: how one is made, and how it is swapped in a request's headers. Pure."""

import binascii
import json
import re
import secrets
import string
from base64 import b64decode, b64encode
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from urllib.parse import quote

from ..policy.patterns import host_matches, is_loopback, split_host
from ..sessions.masking import MIN_SECRET
from ..sessions.token_shapes import prefix_of

Header = tuple[bytes, bytes]

_MIN_RANDOM = 16
_KINDS_OF_KEY = re.compile(r"sk-(ant-[a-z]{3,5}\d\d|proj|svcacct|or-v1)-")
_HEX = string.digits + "abcdef"


@dataclass(frozen=True, slots=True)
class Login:
    """The real value of a secret."""

    password: str = field(repr=False)
    user: str | None = field(default=None, repr=False)
    """If it is set, Basic authentication uses it, whatever name the request has."""

    @property
    def token(self) -> str:
        """What is secret about it. Some services take the token as the user's name."""
        user = self.user or ""
        is_filler = self.password in ("", "x-oauth-basic")
        in_name = is_filler or (len(self.password) < MIN_SECRET and len(user) > _MIN_RANDOM)
        return user if user and in_name else self.password


@dataclass(frozen=True, slots=True)
class Secret:
    """A secret that is bound to hosts, with the stand-in that commands get for it."""

    name: str
    stand_in: str
    hosts: Sequence[str]
    """Patterns, as in a rule."""
    login: Login | Callable[[], Awaitable[Login | None]]
    """The value, or a function that gets it from the program that keeps it."""
    _: KW_ONLY
    header: str | None = None
    """Where it may stand, besides `Authorization`."""
    offer: str | None = None
    """For one that hostd found by itself, the words for it in the question at its first use."""
    repositories: Sequence[str] = ()
    """The paths at which git will send it, after a first try without."""

    @property
    def is_for_loopback(self) -> bool:
        return any(is_loopback(split_host(pattern)[0]) for pattern in self.hosts)

    def is_for(self, host: str, port: int) -> bool:
        """Whether it is bound to a host, which is canonical."""
        return any(host_matches(pattern, host, port) for pattern in self.hosts)

    def is_in(self, header: Header) -> bool:
        """Whether a header holds its stand-in, and is one into which it may be swapped."""
        name, value = header
        if name.lower().decode() not in ("authorization", (self.header or "").lower()):
            return False
        return self.stand_in.encode() in (_basic(value) or value)


def stand_in_for(value: str) -> str:
    """A random value of the same shape, since programs check the shape of their token."""
    prefix = kind[0] if (kind := _KINDS_OF_KEY.match(value)) else prefix_of(value)
    rest = value.removeprefix(prefix)
    if len(rest) < _MIN_RANDOM or sum(map(str.isalnum, rest)) < _MIN_RANDOM:
        return prefix + secrets.token_hex(_MIN_RANDOM)
    alphabet = _HEX if set(rest) <= {*_HEX, "-"} else string.ascii_letters + string.digits
    return prefix + "".join(each if each in "-_." else secrets.choice(alphabet) for each in rest)


def swapped(header: Header, secret: Secret, login: Login) -> Header:
    """A header with the real value in place of the stand-in."""
    name, value = header
    stand_in, real = secret.stand_in.encode(), _encoded(login.token)
    if (pair := _basic(value)) is None:
        return name, value.replace(stand_in, real)
    if login.user is None:
        return name, b"Basic " + b64encode(pair.replace(stand_in, real))
    return name, b"Basic " + b64encode(_encoded(f"{login.user}:{login.password}"))


def replacements(
    logins: Iterable[tuple[Secret, Login]], sent: Iterable[Header]
) -> dict[bytes, bytes]:
    """What to take out of a response. `sent` are the headers into which a secret was swapped."""
    found = {
        form: secret.stand_in.encode() for secret, login in logins for form in _forms(login.token)
    }
    found |= {value.split()[1].rstrip(b"="): b"" for _, value in sent if _basic(value)}
    return {
        real: substitute if len(substitute) == len(real) else b"*" * len(real)
        for real, substitute in found.items()
        if len(real) >= MIN_SECRET
    }


def _forms(value: str) -> Iterator[bytes]:
    in_json = json.dumps(value)[1:-1]
    in_url = quote(_encoded(value), safe="")
    return map(_encoded, (value, in_json, in_json.replace("/", r"\/"), in_url))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _basic(value: bytes) -> bytes | None:
    """The `user:password` of a value for Basic authentication."""
    match value.split():
        case [scheme, token] if scheme.lower() == b"basic":
            try:
                return b64decode(token + b"==")
            except binascii.Error:
                return None
    return None
