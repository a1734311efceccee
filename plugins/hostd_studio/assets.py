"""The front end's files, read once, so that no request names a path on disk."""

import base64
import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

STATIC = Path(__file__).parent / "static"

_MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}


@dataclass(frozen=True, slots=True)
class Asset:
    """A static file of the front end."""

    body: bytes
    media_type: str


def load_assets() -> dict[str, Asset]:
    """Read every static file, keyed by its URL path."""
    assets = {
        f"/{file.relative_to(STATIC).as_posix()}": Asset(file.read_bytes(), media_type)
        for file in STATIC.rglob("*")
        if (media_type := _MEDIA_TYPES.get(file.suffix))
    }
    return assets | {"/": assets["/index.html"]}


def security_headers(index: Asset) -> dict[str, str]:
    """Return headers that let the page run only its own scripts, and never parse text as HTML."""
    (import_map,) = re.findall(rb'<script type="importmap">([^<]*)</script>', index.body)
    digest = base64.b64encode(hashlib.sha256(import_map).digest()).decode()
    policy = (
        "default-src 'none'",
        f"script-src 'self' 'sha256-{digest}'",
        "style-src 'self'",
        "img-src 'self' data:",
        "connect-src 'self'",
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
        "require-trusted-types-for 'script'",
        "trusted-types 'none'",
    )
    return {
        "Content-Security-Policy": "; ".join(policy),
        "Cache-Control": "no-store",
        "Cross-Origin-Opener-Policy": "same-origin",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
