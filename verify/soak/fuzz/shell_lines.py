"""Damaged command lines, which are judged and never run. None hides a forbidden first command."""

import random
from collections.abc import Callable

from ...kit import Check
from ..rig import CappedDaemon
from .mutation import damage_bytes

_POLICY = '[[rules]]\ncommand = ["git", "push"]\ndecision = "deny"\n'
_LINES = [
    b'A=1 env -u B git -C . status && echo "$(ls `pwd`)" | tee out 2>&1',
    b"bash -lc \"sh -c 'git log'\"; (cd a; { make; }) &",
    b"cat <<END > f\n$HOME ${x:-y}\nEND\nfor i in 1 2; do xargs -n1 echo $((i + 1)); done",
    b"f() { case $1 in a) true;; esac; }; diff <(f a) $'\\x41' || ! timeout 1 find . -exec ls {} +",
]
_WORDS = [
    b"$(",
    b"`",
    b"'",
    b"(",
    b")",
    b"<<",
    b"#",
    b";",
    b"&",
    b"|",
    b"$(" * 2_000,
    b"env " * 500,
]


def prepare(daemon: CappedDaemon, dice: random.Random, check: Check) -> Callable[[], str]:
    daemon.call("policy.set", text=_POLICY)

    def try_one() -> str:
        line = damage_bytes(dice, dice.choice(_LINES), _WORDS).decode(errors="surrogateescape")
        forbidden = dice.random() < 0.5
        command = f"git push\n{line}" if forbidden else line
        decision = str(daemon.call("policy.check", command=command)["decision"])
        check.expect(decision == "deny" or not forbidden, "git push is denied", command[:400])
        return decision

    return try_one
