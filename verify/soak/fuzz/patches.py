"""Damaged patches to damaged files. One that fails says so, and changes nothing."""

import random
from collections.abc import Callable

from ...kit import Check
from ..rig import CappedDaemon
from .mutation import damage_bytes, damage_lines

_FILES = {"a.py": b"def f():\n    return 1\n\ndef g():\n    return 2\n", "b": b"x\r\ny", "c": b""}
_PATCH = b"""*** Begin Patch
*** Update File: a.py
*** Move to: moved.py
@@ def g():
-    return 2
+    return 3
*** End of File
*** Update File: b
@@
 x
+between
 y
*** Add File: new
+fresh
*** Delete File: c
*** End Patch
"""
_WORDS = [b"@@", b"***", b"+", b"-", b"\n@@\n", b"\n*** End of File\n", b"n" * 300]


def prepare(daemon: CappedDaemon, dice: random.Random, check: Check) -> Callable[[], str]:
    session = daemon.session(approval_policy="never")

    def files() -> dict[str, bytes]:
        return {file.name: file.read_bytes() for file in daemon.workspace.iterdir()}

    def try_one() -> str:
        for name in files():
            (daemon.workspace / name).unlink()
        for name, content in _FILES.items():
            damaged = damage_bytes(dice, content) if dice.random() < 0.2 else content
            (daemon.workspace / name).write_bytes(damaged)
        if dice.random() < 0.4:
            data = b"".join(damage_lines(dice, _PATCH.splitlines(keepends=True)))
        else:
            data = damage_bytes(dice, _PATCH, _WORDS)
        # Without a slash or a tilde, no path can lead out of the scratch folder.
        patch = data.translate(None, b"/~").decode(
            errors=dice.choice(["replace", "surrogateescape"])
        )
        before, arguments = files(), {"input": patch}
        result = daemon.call(
            "tool.call", session_id=session, name="apply_patch", arguments=arguments
        )
        seen = patch[:600], result["output"][:300]
        if result["status"] == "completed":
            check.expect(files() != before, "a patch that completes changes a file", seen)
            check.expect(not any(".tmp" in name for name in files()), "no scrap is left", seen)
            return "applied"
        check.expect(files() == before, "a patch that fails changes no file", seen)
        check.expect("No file was changed" in result["output"], "and says so", seen)
        return "refused"

    return try_one
