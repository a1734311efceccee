"""Damaged command lines, which are judged and never run. None hides a forbidden first command."""

from verify.soak.fuzz.mutation import damage_bytes

_POLICY = '[[rules]]\ncommand = ["git", "push"]\ndecision = "deny"\n'
_LINES = [
    b'A=1 env -u B git -C . status && echo "$(ls `pwd`)" | tee out 2>&1',
    b"bash -lc \"sh -c 'git log'\"; (cd a; { make; }) &",
    b"cat <<END > f\n$HOME ${x:-y}\nEND\nfor i in 1 2; do xargs -n1 echo $((i + 1)); done",
    b"f() { case $1 in a) true;; esac; }; diff <(f a) $'\\x41' || ! timeout 1 find . -exec ls {} +",
]
_WORDS = [*b"$( ` ' ( ) << # ; & |".split(), b"$(" * 2_000, b"env " * 500]
_WORDS += [unit * 3_000 for unit in (b"{a:1,", b"a && ", b"a | ", b")", b"$[")]


def test_a_damaged_line_hides_no_forbidden_command(daemon, fuzz):
    daemon.call("policy.set", text=_POLICY)

    def try_one(rng):
        line = damage_bytes(rng, rng.choice(_LINES), _WORDS).decode(errors="surrogateescape")
        forbidden = rng.random() < 0.5
        command = f"git push\n{line}" if forbidden else line
        decision = str(daemon.call("policy.check", command=command)["decision"])
        assert decision == "deny" or not forbidden, command[:400]
        return decision

    fuzz(try_one)
