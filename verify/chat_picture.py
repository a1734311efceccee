"""Draws docs/images/chat.svg from a real run: `python -m verify.chat_picture`.

The daemon, sandbox, commands and terminal are real. Only the model's words are scripted.
"""

import os
import re
import sys
import tempfile
from html import escape
from itertools import groupby
from pathlib import Path

import pexpect  # type: ignore[import-untyped]
import pyte

from hostd.client import stop_daemon
from hostd.testing.scripted import Call, Say, ScriptedModel

PICTURE = Path(__file__).parent.parent / "docs/images/chat.svg"
ROWS, COLUMNS = 60, 88
CELL_WIDTH, CELL_HEIGHT, MARGIN = 8.4, 18, 16
PLAIN = "#e6edf3"
COLOURS = {
    "red": "#f47067",
    "green": "#6bc46d",
    "brown": "#daaa3f",
    "cyan": "#56d4dd",
    "blue": "#6cb6ff",
    "magenta": "#dcbdfb",
    "black": "#8b949e",
}

FILES = {
    "cart.py": "def total(items):\n    return sum(price for price, count in items)\n",
    "test_cart.py": "from cart import total\n"
    "found = total([(5, 2)])\n"
    "print('ok' if found == 10 else f'FAIL: two at 5 cost {found}, not 10')\n"
    "raise SystemExit(found != 10)\n",
}
PATCH = """\
*** Begin Patch
*** Update File: cart.py
@@
-    return sum(price for price, count in items)
+    return sum(price * count for price, count in items)
*** End Patch"""
TEST = Call("shell", {"command": "python3 -B test_cart.py"})
PUSH = {
    "command": "git push origin main",
    "escalate": True,
    "justification": "It needs the network.",
}
SCRIPT = (
    TEST,
    Call("apply_patch", {"input": PATCH}),
    TEST,
    Say(
        "`total` ignored each item's **count**. It multiplies now, and the test passes.",
        input_tokens=9_000,
    ),
    Call("shell", PUSH),
)


def record(home: Path) -> pyte.Screen:
    (project := home / "shop").mkdir()
    for name, text in FILES.items():
        (project / name).write_text(text)
    screen = pyte.Screen(COLUMNS, ROWS)
    emulator = pyte.Stream(screen)
    env = {"PATH": os.defpath, "HOME": str(home), "TERM": "xterm", "LANG": "C.UTF-8"}
    with pexpect.spawn(
        sys.executable,
        ["-m", "hostd"],
        cwd=project,
        env=env,
        dimensions=(ROWS, COLUMNS),
        encoding="utf-8",
    ) as chat:
        for typed, awaited in (
            ("", "of window"),
            ("the cart's total is wrong, fix it\r", "5% of window"),
            ("push it\r", "A key, or"),
        ):
            chat.send(typed)
            while awaited not in "".join(screen.display):
                # pyte knows no faint text, so that is recorded as black and drawn as grey.
                output = chat.read_nonblocking(1 << 16, 60)
                emulator.feed(re.sub(r"(\x1b\[(?:0;)?)2m", r"\g<1>30m", output))
    return screen


def as_svg(screen: pyte.Screen) -> str:
    rows = max(row for row, line in enumerate(screen.display) if line.strip()) + 1
    width, height = COLUMNS * CELL_WIDTH + 2 * MARGIN, rows * CELL_HEIGHT + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}"'
        ' font-family="ui-monospace, Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="14">',
        "<title>The hostd chat: a failing test, a patch, an answer and an approval</title>",
        '<rect width="100%" height="100%" rx="8" fill="#14181f"/>',
    ]
    for row in range(rows):
        cells = [(column, screen.buffer[row][column]) for column in range(COLUMNS)]
        for (colour, bold), group in groupby(cells, lambda cell: (cell[1].fg, cell[1].bold)):
            run = list(group)
            text = "".join(cell.data for _, cell in run).rstrip()
            if text:
                parts.append(
                    f'<text x="{MARGIN + run[0][0] * CELL_WIDTH:.1f}"'
                    f' y="{MARGIN + row * CELL_HEIGHT + 13}" fill="{COLOURS.get(colour, PLAIN)}"'
                    f' font-weight="{"bold" if bold else "normal"}" xml:space="preserve">'
                    f"{escape(text)}</text>"
                )
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="demo") as scratch, ScriptedModel(*SCRIPT) as model:
        (settings := Path(scratch, ".hostd")).mkdir()
        (settings / "config.toml").write_text(
            'model = "scripted"\nmodel_context_window = 200000\n'
            f'[model_providers.scripted]\nbase_url = "{model.url}"\n'
        )
        try:
            screen = record(Path(scratch))
        finally:
            stop_daemon(settings)
    PICTURE.parent.mkdir(exist_ok=True)
    PICTURE.write_text(as_svg(screen), encoding="utf-8")


if __name__ == "__main__":
    main()
