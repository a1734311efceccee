"""What the sdist and the wheel of HEAD hold."""

import tarfile
import zipfile

import pytest

from verify.kit.source import fingerprint
from verify.release.build import git, git_files

_SOURCE_ROOTS = ("hostd/", "runtime_bridge/", "plugins/")
_DATA_FOLDERS = ("prompts", "template", "templates", "static")


pytestmark = [
    pytest.mark.on_request("it builds and installs HEAD: make release-check"),
    pytest.mark.evidence("source test"),
]


def test_the_sdist_is_the_commit(build, measure):
    commit = git(build.clone, "describe", "--always").strip()
    measure(commit=commit, source=fingerprint(build.clone)[:12])
    with tarfile.open(build.sdist) as sdist:
        files = {member.name.partition("/")[2] for member in sdist if member.isfile()}
    measure(files=len(files), kib=build.sdist.stat().st_size >> 10)
    differing = files ^ {*git_files(build.clone), "PKG-INFO"}
    assert sorted(differing) == []


def test_the_wheel_is_the_product_and_nothing_else(build, measure):
    with zipfile.ZipFile(build.wheel) as wheel:
        files = {name: wheel.read(name) for name in wheel.namelist()}
    measure(files=len(files), kib=build.wheel.stat().st_size >> 10)
    metadata = f"hostd-{build.version}.dist-info"
    assert f"{metadata}/licenses/LICENSE" in files, "it carries the licence"

    tops = {name.partition("/")[0] for name in files} - {metadata}
    foreign = [top for top in tops if top != "runtime_bridge" and top.split("_")[0] != "hostd"]
    assert foreign == []

    sources = {
        name.removeprefix("plugins/"): (build.clone / name).read_bytes()
        for name in git_files(build.clone)
        if name.startswith(_SOURCE_ROOTS)
    }
    installed = {name: data for name, data in files.items() if not name.startswith(metadata)}
    differing = {name for name, _ in sources.items() ^ installed.items()}
    assert sorted(differing) == []
    for folder in _DATA_FOLDERS:
        assert any(f"/{folder}/" in name for name in files), f"it has files in {folder}/"
    untyped = [top for top in tops if f"{top}/py.typed" not in files]
    assert untyped == []
