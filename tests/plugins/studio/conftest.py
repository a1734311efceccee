import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect

PATIENCE_MS = 20_000
MARKUP = '<img src=x onerror="window.hacked=1"><script>window.hacked=1</script>'


@pytest.fixture(scope="module")
def anyio_backend():
    """One loop for a module, so that its tests can share a browser."""
    return "asyncio"


@pytest.fixture(scope="module")
async def browser(anyio_backend, tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("sudo apt install chromium")
    expect.set_options(timeout=PATIENCE_MS)
    env = {"HOME": str(tmp_path_factory.mktemp("browser")), "PATH": os.environ["PATH"]}
    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(
            executable_path=program, env=env, args=["--disable-gpu"]
        )
        yield launched
        await launched.close()


class Studio:
    """A page as its user has it: things are found by their role and name."""

    markup = MARKUP

    def __init__(self, page, host):
        self.page = page
        self.errors = []
        self._host = host
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on("console", lambda line: line.type == "error" and self.errors.append(line.text))

    async def open(self, path):
        await self.page.goto((await self._host.call("studio.open", page=path))["url"])

    async def press(self, name, within=None):
        await (within or self.page).get_by_role("button", name=name, exact=True).click()

    async def follow(self, name):
        await self.page.get_by_role("link", name=name).first.click()

    async def confirm(self, verb):
        await self.press(verb, self.dialog)
        await expect(self.dialog).to_have_count(0)

    async def send(self, text):
        await self.field("Message").fill(text)
        await self.field("Message").press("Enter")

    async def shows(self, text, within=None):
        await expect((within or self.page).get_by_text(text).first).to_be_visible()

    def field(self, label, within=None):
        return (within or self.page).get_by_label(label, exact=True)

    def choice(self, label):
        return self.page.get_by_role("combobox", name=label, exact=True)

    def card(self, name):
        return self.page.get_by_role("article", name=name, exact=True)

    def excuse_lost_connections(self):
        """The browser itself logs each attempt to reach a server that is away or refuses."""
        own = ("WebSocket connection to", "Failed to load resource")
        self.errors[:] = [error for error in self.errors if not error.startswith(own)]

    @property
    def dialog(self):
        return self.page.get_by_role("dialog")

    @property
    def log(self):
        return self.page.get_by_role("log")


@pytest.fixture
async def studio(browser, host):
    """Every test also shows that there was no console error, and that no markup ran."""
    async with await browser.new_context(reduced_motion="reduce") as context:
        studio = Studio(await context.new_page(), host)
        yield studio
        assert await studio.page.locator("body script, img[src=x]").count() == 0
        assert await studio.page.evaluate("window.hacked") is None
        assert studio.errors == []
