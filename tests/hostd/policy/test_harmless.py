import pytest

from hostd.policy.harmless import only_reads

READING = [
    "ls -la src/*.py | head -5",
    "sleep 1; ls",
    "cd src && grep -rn 'a > b' . 2>/dev/null | sort -rn | uniq -c",
    "sed -n '120,220p;300,$p' a.py 2>&1",
    "git -C sub --no-pager log --oneline -5 && git status --short && git branch -a",
    "find . -name '*.py' -not -path './.git/*'",
    "LC_ALL=C wc -l $(git ls-files)",
    ("bash", "-c", "cat a"),
    ("rg", "-n", "word"),
]
OTHERS = [
    *("", "sleep 2", "sleep 1; sleep 1", ("sleep", "1"), "pytest", "./ls", "$PROGRAM", "ls; rm a"),
    *("cat a > b", "> b", "cat a | tee b", "cat $(touch a)", "cat <(touch a)", "echo `touch a`"),
    *("sed -i s/a/b/ f", "sed -n 'w out' f", "sed -n 1p -i f", "sed -n '/a/w b/p' f", "uniq a b"),
    *("sort -ro b a", "sort --out=b a", "find . -delete", "find *", "rg --pre ./x a", "date -s 1"),
    *("git add .", "git branch new", "git -c alias.log=x log", "git diff --output=a", "git stash"),
    *("PATH=. ls", "PATH=.; ls", "printf -v PATH .; ls", "ls() { rm a; }; ls", "env rm a"),
    "echo " + "x" * 10_000,
]


@pytest.mark.parametrize("command", READING)
def test_a_line_of_known_readers_only_reads(command):
    assert only_reads(command)


@pytest.mark.parametrize("command", OTHERS, ids=lambda command: str(command)[:40])
def test_a_line_that_may_write_or_only_sleeps_does_not(command):
    assert not only_reads(command)
