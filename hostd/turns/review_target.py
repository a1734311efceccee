"""Works out which changes a review is about, and words that for the user and the reviewer."""

import re
from dataclasses import dataclass
from typing import Self

from runtime_bridge import HostError, InvalidArguments, NotFound

from .git import MORE, ReadOnlyGit

_NAMED = re.compile(r"(?:--)?(against|base|commit)(?:[\s=]+(\S+)|$)\s*(.*)", re.DOTALL)
_COMMIT = re.compile(r"([0-9a-f]{7,64}|HEAD(?:[~^]\d*)*)(?:\s+(.*))?", re.DOTALL)
_UNCOMMITTED = re.compile(r"(?:--)?uncommitted\b(?: changes)?\s*(.*)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Target:
    """What to review: a branch since `base`, one `commit`, or else the uncommitted changes."""

    base: str | None = None
    commit: str | None = None
    instructions: str = ""
    uncommitted: bool = False
    """With instructions alone, the reviewer may take other changes that those name."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read what follows `/review`."""
        if named := _NAMED.fullmatch(text):
            if not named[2]:
                raise InvalidArguments("Name it: /review against BRANCH, or /review commit ID.")
            if named[1] == "commit":
                return cls(commit=named[2], instructions=named[3])
            return cls(base=named[2], instructions=named[3])
        if commit := _COMMIT.fullmatch(text):
            return cls(commit=commit[1], instructions=commit[2] or "")
        if uncommitted := _UNCOMMITTED.fullmatch(text):
            return cls(instructions=uncommitted[1], uncommitted=True)
        return cls(instructions=text)

    @property
    def request(self) -> str:
        """The target as the user's message."""
        if self.base:
            subject = f"the changes against {self.base}"
        elif self.commit:
            subject = f"the commit {self.commit}"
        elif self._is_open:
            return f"Review: {self.instructions}"
        else:
            subject = "the uncommitted changes"
        return f"Review {subject}. {self.instructions}".strip()

    @property
    def _is_open(self) -> bool:
        return bool(self.instructions) and not self.uncommitted

    async def briefing(self, git: ReadOnlyGit) -> str:
        """The reviewer's task. Raises if the target does not exist, or has no changes."""
        if sum(map(bool, (self.base, self.commit, self.uncommitted))) > 1:
            raise InvalidArguments("Give only one of uncommitted, base and commit.")
        try:
            return await self._briefing(git)
        except HostError:
            if await git.lines("rev-parse", "--show-toplevel") is None:
                raise HostError(
                    f"A review needs a git repository, and git finds none that it can use in"
                    f" {git.env.cwd}. `git status` says why."
                ) from None
            raise

    async def _briefing(self, git: ReadOnlyGit) -> str:
        if self.commit:
            show = ("show", "--diff-merges=first-parent", await _commit_id(git, self.commit))
            how = f"`git {' '.join(show)}` shows it. The working files may be newer."
            files = await _listed(git, *show, "--format=", "--name-status")
        elif self.base:
            fork = await git.lines("merge-base", await _commit_id(git, self.base), "HEAD")
            if not fork:
                raise HostError(
                    f"{self.base} and HEAD have no commit in common. In a shallow clone, run"
                    " `git fetch --unshallow`."
                )
            how = f"`git diff {fork}` shows them, except for untracked files."
            tracked = await _listed(git, "diff", "--name-status", fork)
            others = ("ls-files", "--others", "--exclude-standard", "--full-name", ":/")
            if (new := await _listed(git, *others)).endswith(MORE):
                new = await _listed(git, *others, "--directory", "--no-empty-directory")
            files = f"{tracked}\n{new}".strip()
        else:
            how = "`git diff --cached` and `git diff` show them, except for untracked files."
            files = await _listed(git, "status", "--porcelain", "--untracked-files=all")
            if files.endswith(MORE):  # a new folder then takes one line, and hides no other file
                files = await _listed(git, "status", "--porcelain", "--untracked-files=normal")
            if self._is_open:
                how = f"Unless that names other code, take the uncommitted changes. {how}"
                files = files or "(none)"
        if not files:
            raise NotFound("There are no such changes to review. Name a base branch or a commit.")
        return f"{self.request}\n\n{how} The changed files:\n{files}"


async def _commit_id(git: ReadOnlyGit, name: str) -> str:
    verify = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
    found = None if "\0" in name else await git.lines(*verify)
    if not (found and found.isalnum()):
        raise NotFound(f"There is no branch or commit {name[:200]!r}. `git branch -a` lists them.")
    return found


async def _listed(git: ReadOnlyGit, *arguments: str) -> str:
    if (lines := await git.lines(*arguments)) is None:
        raise HostError(f"`git {' '.join(arguments)}` failed. Run it yourself to see why.")
    return lines
