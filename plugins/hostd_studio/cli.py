"""Open Studio, the web app, in a browser or a window.

examples:
  hostd studio
  hostd studio approvals
  hostd studio --print      on a server: then forward the link's port with ssh -L
"""

import argparse
import html
import os
import sys
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from hostd.client import ClientError, SyncClient, connect

NOT_LOADED = "Studio is not loaded. Run `hostd plugin load studio`."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("page", nargs="?", metavar="PAGE", help="such as approvals, or sessions/ID")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--print", action="store_true", help="only print the one-time link")
    how.add_argument("--desktop", action="store_true", help="show it in a native window")
    how.add_argument("--logout", action="store_true", help="log every browser out")


def run(args: argparse.Namespace) -> int:
    page = args.page or _page_of_this_folder()
    with connect() as client:
        if args.logout:
            client.call("studio.logout")
            print("Every browser is logged out.")
            return 0
        link = client.call("studio.open", {"page": page})["url"]
        if not args.desktop:
            browsing = not args.print and _has_screen() and _browse(client, page)
            print(_advice(link, browsing=browsing), file=sys.stderr)
            print(link)
            return 0
    return _show_window(link)


def _page_of_this_folder() -> str:
    try:
        return f"sessions?{urlencode({'cwd': Path.cwd()})}"
    except FileNotFoundError:  # the folder was deleted
        return "sessions"


def _has_screen() -> bool:
    if sys.platform == "darwin":
        return "SSH_CONNECTION" not in os.environ
    return any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))


def _browse(client: SyncClient, page: str) -> bool:
    """Open the link through a private file, because other users can read a command line."""
    import webbrowser

    link = client.call("studio.open", {"page": page})["url"]
    file = Path(client.info()["home"], "studio.html")
    file.touch(0o600)
    file.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;{html.escape(link)}">')
    return webbrowser.open(file.as_uri())


def _advice(link: str, *, browsing: bool) -> str:
    if browsing:
        return "Studio is opening in your browser. If it does not, use this link:"
    port = urlsplit(link).port
    tunnel = f" Reach it with `ssh -L {port}:127.0.0.1:{port}`." * ("SSH_CONNECTION" in os.environ)
    return f"This link opens Studio once, within ten minutes.{tunnel}"


def _show_window(link: str) -> int:
    if not _has_screen():
        raise ClientError("There is no screen for a window. `hostd studio` prints a link instead.")
    install = "Install the `desktop` extra: make install EXTRAS=local,desktop"
    try:
        import webview
    except ImportError:
        raise ClientError(f"A window needs pywebview. {install}") from None
    webview.settings["ALLOW_DOWNLOADS"] = True
    webview.create_window(
        "hostd Studio", link, width=1280, height=820, min_size=(380, 520), text_select=True
    )
    try:
        webview.start(gui="qt" if sys.platform == "linux" else None)
    except webview.WebViewException as error:
        raise ClientError(f"{error} {install}") from None
    return 0
