"""The system's Chromium, driven by Playwright."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, ConsoleMessage, Page, sync_playwright

from .errors import NotRun

_NAMES = ("chromium", "chromium-browser", "google-chrome", "chromium-headless-shell")


@contextmanager
def chromium() -> Iterator[Browser]:
    """A headless browser, closed when the block ends."""
    program = next(filter(None, map(shutil.which, _NAMES)), None)
    if program is None:
        raise NotRun("it needs Chromium: sudo apt install chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=["--disable-gpu"]) as browser,
    ):
        yield browser


def errors_of(page: Page) -> list[str]:
    """A list that takes the page's exceptions and console errors as they come."""
    errors: list[str] = []

    def on_console(message: ConsoleMessage) -> None:
        if message.type == "error":
            errors.append(message.text)

    page.on("console", on_console)
    page.on("pageerror", lambda error: errors.append(error.stack or str(error)))
    return errors
