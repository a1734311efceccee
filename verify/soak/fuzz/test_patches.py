"""Damaged patches to damaged files. One that fails says so, and changes nothing."""

from verify.soak.fuzz.mutation import damage_bytes, damage_lines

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


def test_a_damaged_patch_applies_or_changes_nothing(daemon, fuzz):
    session = daemon.session(approval_policy="never")

    def files():
        return {file.name: file.read_bytes() for file in daemon.workspace.iterdir()}

    def try_one(rng):
        for name in files():
            (daemon.workspace / name).unlink()
        for name, content in _FILES.items():
            damaged = damage_bytes(rng, content) if rng.random() < 0.2 else content
            (daemon.workspace / name).write_bytes(damaged)
        if rng.random() < 0.4:
            data = b"".join(damage_lines(rng, _PATCH.splitlines(keepends=True)))
        else:
            data = damage_bytes(rng, _PATCH, _WORDS)
        # Without a slash or a tilde, no path can lead out of the scratch folder.
        patch = data.translate(None, b"/~").decode(
            errors=rng.choice(["replace", "surrogateescape"])
        )
        before, arguments = files(), {"input": patch}
        result = daemon.call(
            "tool.call", session_id=session, name="apply_patch", arguments=arguments
        )
        seen = patch[:600], result["output"][:300]
        if result["status"] == "completed":
            assert files() != before, seen
            assert not any(".tmp" in name for name in files()), seen
            return "applied"
        assert files() == before, seen
        assert "No file was changed" in result["output"], seen
        return "refused"

    fuzz(try_one)
