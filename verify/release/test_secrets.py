"""Looks for keys and tokens of known shapes in every line that the repository has ever held."""

import hashlib
import io
import re
import subprocess
from pathlib import Path

import pytest
from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
from detect_secrets.plugins.base import RegexBasedDetector

from verify.kit import CHECKOUT
from verify.release.build import git, git_files

_DETECTORS = get_mapping_from_secret_type_to_class()
_REAL_HOST = r"(?!127\.|[\w.-]*\b(?:example|invalid|test)\b)[\w-]+\.[\w.-]+"
# Entropy and keywords are left out, since they match every hash and every test of a credential.
_SHAPES = {
    kind: list(detector().denylist)
    for kind, detector in _DETECTORS.items()
    if issubclass(detector, RegexBasedDetector) and not kind.startswith(("Public IP", "Basic Auth"))
} | {
    "Password in a URL": [re.compile(rf"://[^\s/:@]+:[^\s/@{{$]+@{_REAL_HOST}")],
    "Model vendor's key": [re.compile(r"\bsk-(?:ant-|proj-|or-)?[\w-]{32,}")],
    "Hugging Face token": [re.compile(r"\bhf_[A-Za-z0-9]{30,}")],
    "Google API key": [re.compile(r"\bAIza[\w-]{35}")],
}
_MADE_UP = Path(__file__).with_name("made_up_secrets.txt")

pytestmark = [
    pytest.mark.on_request("it builds and installs HEAD: make release-check"),
    pytest.mark.evidence("source test"),
]


def scan(repository):
    """How many distinct lines there are, and each find by its digest. No secret is returned."""
    lines = {}
    for place, data in (*_work_tree(repository), *_history(repository)):
        for number, line in enumerate(data.split(b"\n"), 1):
            lines.setdefault(line, f"{place}:{number}")
    finds = {}
    for line, place in lines.items():
        text = line.decode(errors="replace")
        for kind, patterns in _SHAPES.items():
            for match in (match for pattern in patterns for match in pattern.finditer(text)):
                digest = hashlib.sha256(match[0].encode()).hexdigest()[:12]
                finds.setdefault(digest, f"{kind} in {place}")
    return len(lines), finds


def _work_tree(repository):
    for name in git_files(repository, "--cached", "--others", "--exclude-standard"):
        if (file := repository / name).is_file():
            yield name, file.read_bytes()


def _history(repository):
    """Every version of every file, and every message, on any branch or tag."""
    objects = git(repository, "rev-list", "--all", "--objects").encode()
    argv = ["git", "cat-file", "--batch=%(objectsize) %(objectname) %(rest)"]
    answer = io.BytesIO(subprocess.check_output(argv, cwd=repository, input=objects))
    while header := answer.readline().decode(errors="replace"):
        size, name, path = header.removesuffix("\n").split(" ", 2)
        yield f"{path} (git show {name[:10]})".strip(), answer.read(int(size) + 1)


def test_no_secret_is_in_the_tree_or_its_history(measure):
    lines, finds = scan(CHECKOUT)
    made_up = {line.split()[0] for line in _MADE_UP.read_text().splitlines()}
    commits = int(git(CHECKOUT, "rev-list", "--all", "--count"))
    measure(commits=commits, lines=lines, made_up=len(finds.keys() & made_up))
    unknown = [f"{digest} {where}" for digest, where in finds.items() if digest not in made_up]
    assert unknown == [], f"if they are made up, add them to {_MADE_UP.name}"


def test_control_planted_secrets_are_found(tmp_path):
    def commit(message):
        git(repository, "add", "--all")
        identity = "-c", "user.name=control", "-c", "user.email=control@example.invalid"
        git(repository, *identity, "commit", "--quiet", "--no-gpg-sign", "-m", message)

    (repository := tmp_path / "planted").mkdir()
    git(repository, "init", "--quiet")
    (repository / "removed").write_text(f"ghp_{'a' * 36}")
    commit(f"Use AKIA{'A' * 16}")
    (repository / "removed").unlink()
    commit("Remove it")
    (repository / "untracked").write_text(f"sk-ant-{'a' * 40}")
    (repository / "remote").write_text("@".join(["https://me:password", "git.acme.dev"]))
    finds = " ".join(scan(repository)[1].values())
    assert "GitHub Token in removed" in finds, "it finds one in a file since removed"
    assert "AWS Access Key" in finds, "it finds one in a commit message"
    assert "Password in a URL" in finds, "it finds a password in a URL"
    assert "in untracked" in finds, "it finds one in a file not yet committed"
