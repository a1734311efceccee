"""Parses the URLs of servers and proxies, which may contain a user name and password."""

from base64 import b64encode
from contextlib import suppress
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

import httpx2


def parse_url(text: str, *schemes: str) -> SplitResult | None:
    """Split a URL. Return None unless it is valid and has one of the schemes."""
    with suppress(ValueError, httpx2.InvalidURL):
        url = urlsplit(text.strip())
        if url.scheme in schemes and httpx2.URL(url.geturl()).host and url.port != 0:
            return url
    return None


def address_of(url: SplitResult) -> str:
    """Return the host and port, without any user name and password."""
    return url.netloc.rpartition("@")[2]


def basic_token(url: SplitResult) -> str:
    """Encode the URL's user name and password for Basic authentication. Empty if it has none."""
    if not (url.username or url.password):
        return ""
    return b64encode(unquote_to_bytes(f"{url.username}:{url.password or ''}")).decode()
