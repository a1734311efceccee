import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from verify.kit.accessibility import axe_script

PATIENCE_MS = 45_000
BROWSERS = ("chromium-headless-shell", "chromium", "google-chrome")  # the cheapest first
MARKUP = '<img src=x onerror="window.hacked=1"><script>window.hacked=1</script>'
FORGET_AND_FIND_MARKUP = """() => {
    localStorage.clear();
    return Boolean(window.hacked || document.querySelector("body script, img[src=x]"));
}"""
DROP_AFTER_SENDING = """(method) => {
    const { send } = WebSocket.prototype;
    WebSocket.prototype.send = function (text) {
        send.call(this, text);
        if (JSON.parse(text).method !== method) return;
        WebSocket.prototype.send = send;
        this.close();
    };
}"""


@pytest.fixture(scope="module")
def anyio_backend():
    """One loop for a module, so that its tests can share a tab."""
    return "asyncio"


@pytest.fixture(scope="module")
async def tab(anyio_backend, tmp_path_factory):
    """One for a module, since opening it takes as long as a test does."""
    program = next(filter(None, map(shutil.which, BROWSERS)), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"sudo apt install {BROWSERS[0]}")
    expect.set_options(timeout=PATIENCE_MS)
    env = {"HOME": str(tmp_path_factory.mktemp("browser")), "PATH": os.environ["PATH"]}
    async with async_playwright() as playwright:
        flags = ["--disable-gpu"]
        if "headless" in program:
            flags.append("--single-process")  # else each test's page starts a renderer
        launched = await playwright.chromium.launch(executable_path=program, env=env, args=flags)
        page = await launched.new_page(reduced_motion="reduce", device_scale_factor=0.25)
        page.set_default_timeout(PATIENCE_MS)
        yield page
        await launched.close()


class Studio:
    """A page as its user has it: things are found by their role and name."""

    markup = MARKUP

    def __init__(self, page, host):
        self.page = page
        self.errors = []
        self._host = host

    def note_exception(self, error):
        self.errors.append(error.stack)

    def note_line(self, line):
        if line.type == "error":
            self.errors.append(line.text)

    async def open(self, path):
        await self.page.goto((await self._host.call("studio.open", page=path))["url"])

    async def press(self, name, within=None):
        await (within or self.page).get_by_role("button", name=name, exact=True).click()

    async def follow(self, name):
        await self.page.get_by_role("link", name=name).first.click()

    async def confirm(self, verb):
        await self.press(verb, self.dialog)
        await expect(self.dialog).to_have_count(0)

    async def drop_after(self, method, button, within=None):
        """Press a button, and lose the answer to its call. The Host may or may not have acted."""
        await self.page.evaluate(DROP_AFTER_SENDING, method)
        await self.press(button, within)
        await self.shows("The connection dropped")
        await expect(self.page.locator(".offline")).to_have_count(0)

    async def send(self, text):
        await self.field("Message").fill(text)
        await self.field("Message").press("Enter")

    async def shows(self, text, within=None):
        await expect((within or self.page).get_by_text(text).first).to_be_visible()

    async def is_accessible(self):
        """axe-core finds nothing serious in what the page shows now."""
        assert await self.page.evaluate(axe_script()) == []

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
async def studio(tab, host):
    """Every test also shows that there was no console error, and that no markup ran."""
    await tab.set_viewport_size({"width": 1120, "height": 700})
    studio = Studio(tab, host)
    tab.on("pageerror", studio.note_exception)
    tab.on("console", studio.note_line)
    yield studio
    tab.remove_listener("pageerror", studio.note_exception)
    tab.remove_listener("console", studio.note_line)
    ran = await tab.evaluate(FORGET_AND_FIND_MARKUP)
    await tab.goto("about:blank")
    assert not ran
    assert studio.errors == []
