"""Turns, the user's edits, git, rewinds and undos in a seeded order lose nothing of the user's."""

import itertools
import random
import subprocess

import pytest

from .workspaces import GIT, content, git

NAMES = ["a", "b", "c.log", "d/e", "d/f.env", "g/h/i", "dos.crlf", "same.rot"]
ROT13 = "tr a-z n-za-m"


class World:
    """One repository, and the steps that can happen to it."""

    def __init__(self, host, folder, turn, session, seed):
        self.host, self.folder, self.turn, self.session = host, folder, turn, session
        self.random = random.Random(seed)
        self.numbers = itertools.count()
        self.rewound = False
        self.brought = set()
        """The user's lines that a turn or a rewind put back, which reversing it takes again."""

    def lines(self):
        """The user's lines in the folder."""
        files = content(self.folder).values()
        return {line.strip() for data, _ in files for line in data.split(b"\n") if b"user" in line}

    def commits(self):
        return set(git(self.folder, "rev-list", "--branches").split())

    def command(self, who):
        a, b = self.random.sample(NAMES, 2)
        line, room = f"{who}-{next(self.numbers)}", f"mkdir -p $(dirname {a})"
        return self.random.choice(
            [
                f"{room}; [ -L {a} ] || echo {line} >> {a}",
                f"[ -L {a} ] || sed -i '{self.random.randint(1, 12)}i {line}' {a}",
                f"[ -L {a} ] || sed -i '{self.random.randint(1, 12)}i {line}' {a}",
                f"{room}; rm -f {a}; echo {line} > {a}",
                f"rm -rf {a.split('/')[0]}",
                f"{room}; mv -T {b} {a}",
                f"[ -L {a} ] || chmod {self.random.choice(['600', '755', '640'])} {a}",
                f"{room}; ln -sfT {b} {a}",
                f"echo '{self.random.choice(['*.log', '*.env', 'g/', ''])}' > .gitignore",
                f"{GIT} add -A; {GIT} commit -qm {line}",
                f"{GIT} stash -q",
                f"{GIT} switch -qc {line}" if who == "user" else "git clean -fdxq",
                f"{GIT} switch -q -" if who == "user" else "git reset -q --hard HEAD~",
            ]
        )

    async def user(self):
        command = self.command("user")
        subprocess.run(["bash", "-c", command], cwd=self.folder, capture_output=True)

    async def agent(self):
        before, commits = content(self.folder), self.commits()
        lines = self.lines()
        point = await self.turn(
            ["; ".join(self.command("agent") for _ in range(2)) for _ in range(2)]
        )
        self.brought |= self.lines() - lines
        if self.random.random() < 0.4:  # with nothing in between, every byte and mode comes back
            conflicts = (await self.host.call("rewind.preview", **point))["conflicts"]
            await self.apply("rewind.apply", point, [conflict["path"] for conflict in conflicts])
            assert content(self.folder).items() >= before.items()
            assert self.commits() >= commits

    async def rewind(self):
        if turns := (await self.host.call("rewind.turns", session_id=self.session))["turns"]:
            point = {"session_id": self.session, "turn_id": self.random.choice(turns)["turn_id"]}
            point["conversation"] = self.random.random() < 0.5
            before, commits = content(self.folder), self.commits()
            preview = await self.host.call("rewind.preview", **point)
            overwrite = [c["path"] for c in preview["conflicts"] if self.random.random() < 0.3]
            done = await self.apply(
                "rewind.apply", point | {"revision": preview["revision"]}, overwrite
            )
            assert self.commits() >= commits
            if (done["files"] or done["turns"]) and (overwrite or self.random.random() < 0.5):
                lines = self.lines()
                await self.host.call("rewind.undo", session_id=self.session)
                self.brought |= self.lines() - lines
                assert content(self.folder) == before

    async def undo(self):
        if self.rewound:
            await self.apply("rewind.undo", {"session_id": self.session}, [])

    async def apply(self, method, params, overwrite):
        """Only what is listed changes, and each line that the user has written since stays."""
        before, lines = content(self.folder), self.lines()
        done = await self.host.call(method, **params, overwrite=overwrite)
        after = content(self.folder)
        self.rewound |= bool(done["files"] or done["turns"])
        changed = {name for name in {*before, *after} if before.get(name) != after.get(name)}
        assert changed <= {file["path"] for file in done["files"]}
        self.brought |= self.lines() - lines
        if not overwrite:
            assert lines - self.lines() <= self.brought
        return done


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 7))]
)
async def test_nothing_that_the_user_wrote_is_lost(host, repository, turn, session, seed):
    (repository / ".git/info/attributes").write_text("*.crlf text eol=crlf\n*.rot filter=rot\n")
    for direction in ("clean", "smudge"):
        git(repository, "config", f"filter.rot.{direction}", ROT13)
    for name in NAMES:
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        ending = "\r\n" if name.endswith("crlf") else "\n"
        (repository / name).write_text("".join(f"{name} {n}{ending}" for n in range(12)))
    git(repository, "add", ".")
    git(repository, "commit", "-qm", "files")
    world = World(host, repository, turn, session, seed)
    steps = [world.user, world.agent, world.rewind, world.undo]
    for step in world.random.choices(steps, [6, 3, 2, 1], k=40 if seed else 20):
        await step()
