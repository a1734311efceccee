"""Seeded patches, applied by the real Codex binary and by hostd, must give the same files."""

import os
import random
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from hostd_tools.patch import EditTools
from runtime_bridge import HostError, Limits

codex_cli_bin = pytest.importorskip("codex_cli_bin")
CODEX = Path(codex_cli_bin.__file__).parent / "bin" / "codex"
CASES = int(os.environ.get("PATCH_CASES", "80"))

# Few distinct lines, so that matches are ambiguous and the choice among them is tested.
LINES = ["a", "b", "  a", "b ", "", "def f():", "\treturn x", "é \u2013 \u201cq\u201d", 'é - "q"']


def random_hunk(rng, lines, start):
    """A hunk from line `start` on, now and then loose or wrong, and the line after it."""
    hunk = ["@@"]
    if rng.random() < 0.3 and start < len(lines) and lines[start]:
        hunk = [f"@@ {lines[start]}"]
        start += 1
    start = min(start + rng.randrange(3), len(lines))
    old = lines[start : start + rng.randrange(5)]
    for line in old:
        spelled = rng.choices([line, line.strip(), f"{line}  ", "absent"], [30, 4, 4, 1])[0]
        hunk.append(rng.choice("  -") + spelled)
        if rng.random() < 0.3:
            hunk.append("+" + rng.choice(LINES))
    if not old or rng.random() < 0.3:
        hunk.append("+new")
    if start + len(old) == len(lines) and rng.random() < 0.5:
        hunk.append("*** End of File")
    return hunk, start + len(old)


def random_case(rng):
    files, patch = {}, ["*** Begin Patch"]
    for name in rng.sample(["one", "two.py", "th ree"], rng.randint(1, 2)):
        verb = rng.choices(["Add", "Delete", "Update"], [1, 1, 8])[0]
        patch.append(f"*** {verb} File: {name}")
        lines = rng.choices(LINES, k=rng.randrange(16))
        if verb == "Add":
            patch += [f"+{line}" for line in lines]
            continue
        ending = rng.choice(["\n", "\n", "\r\n"])
        files[name] = "".join(line + ending for line in lines).encode()
        if verb == "Update":
            if rng.random() < 0.2:
                patch.append(f"*** Move to: moved/{name}")
            cursor = 0
            for _ in range(rng.randint(1, 3)):
                hunk, cursor = random_hunk(rng, lines, cursor)
                patch += hunk
    return files, "\n".join([*patch, "*** End Patch"])


def folder_with(folder, files):
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


async def test_a_patch_that_codex_applies_gives_the_same_files(tmp_path):
    applied = 0
    for seed in range(CASES):
        files, patch = random_case(random.Random(seed))
        theirs, ours = (folder_with(tmp_path / f"{side}{seed}", files) for side in "to")
        codex = subprocess.run(
            [CODEX, "--codex-run-as-apply-patch", patch],
            cwd=theirs,
            env={"HOME": str(tmp_path)},
            capture_output=True,
        )
        context = SimpleNamespace(cwd=ours, limits=Limits("danger-full-access"), env={})
        try:
            await EditTools(tmp_path / "journals").patch(context, patch)
        except HostError as error:
            ambiguous = "fits at lines" in str(error)  # where Codex takes the first match
            assert ambiguous or codex.returncode != 0, (seed, files, patch)
            assert contents(ours) == files
            continue
        if codex.returncode == 0:
            applied += 1
            assert contents(ours) == contents(theirs), (seed, files, patch)
        else:
            # The one leniency that these patches can meet: a hunk may repeat its @@ line.
            assert "\n@@ " in patch, (seed, files, patch)
    assert CASES / 3 < applied < CASES
