"""The jobs, as an agent would type them. The last step of each prints 42."""

from dataclasses import dataclass, field

TOKEN = "made-up-token-of-the-workloads"


@dataclass(frozen=True)
class Job:
    """A piece of ordinary work in a new repository."""

    programs: tuple[str, ...]
    steps: tuple[str, ...]
    files: dict[str, str] = field(default_factory=dict)
    by_the_user: str = "true"
    """What the user did in the repository before."""
    server: str | None = None
    """A command to keep running beside the steps."""


def settings(url: str) -> dict[str, str]:
    """The files in the user's home that point each toolchain at the indexes. Two hold a token."""
    return {
        ".gitconfig": "[user]\nname = Test\nemail = test@example.invalid\n"
        '[protocol "file"]\nallow = always\n',
        ".config/pip/pip.conf": f"[global]\nindex-url = {url}/simple\n"
        "disable-pip-version-check = true\n",
        ".config/uv/uv.toml": f'index-url = "{url}/simple"\n',
        ".npmrc": f"registry={url}/npm/\naudit=false\nupdate-notifier=false\nfetch-retries=0\n"
        f"//other.example.test/:_authToken={TOKEN}\n",
        ".cargo/config.toml": '[source.crates-io]\nreplace-with = "own"\n'
        f'[source.own]\nregistry = "sparse+{url}/cargo/"\n[net]\nretry = 0\n'
        f'[registry]\ntoken = "{TOKEN}"\n',
        ".config/go/env": f"GOPROXY={url}/go\nGOSUMDB=off\nGOTOOLCHAIN=local\n",
    }


_JAVA = """
class Main {
    public static void main(String[] arguments) throws Exception {
        java.io.File.createTempFile("answer", null);
        System.out.println(42);
    }
}
"""
_COMMIT = "git add -A && git commit -qm work"

JOBS = {
    "pip": Job(
        ("python3",),
        ("python3 -m venv env", "env/bin/pip install answer", "env/bin/python -m answer"),
    ),
    "uv": Job(("uv",), ("uv venv -q", "uv pip install answer", ".venv/bin/python -m answer")),
    "npm": Job(
        ("npm",), ("npm install answer", "node node_modules/answer"), {"package.json": "{}"}
    ),
    "pnpm": Job(("pnpm",), ("pnpm add answer", "node node_modules/answer"), {"package.json": "{}"}),
    "cargo": Job(
        ("cargo",),
        ("cargo run -q",),
        {
            "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n'
            '[dependencies]\nanswer = "1"\n',
            "src/main.rs": 'fn main() { println!("{}", answer::ANSWER) }',
        },
    ),
    "go": Job(
        ("go",),
        ("go mod init app", "go get example.com/answer@v1.0.0", "go run ."),
        {
            "main.go": 'package main\nimport "example.com/answer"\n'
            "func main() { println(answer.Answer) }"
        },
    ),
    "java": Job(("javac",), ("javac Main.java", "java Main"), {"Main.java": _JAVA}),
    "gcc and make": Job(
        ("gcc", "make"),
        ("make -j2 main", "./main"),
        {"main.c": '#include <stdio.h>\nint main(void) { puts("42"); }'},
    ),
    "git worktree": Job(
        ("git",),
        (
            "git worktree add -q -b side side",
            f"cd side && echo 42 > answer && {_COMMIT}",
            "git worktree remove side && git merge -q side && cat answer",
        ),
    ),
    "git submodule": Job(
        ("git",),
        (
            f"git submodule add -q ../library library && {_COMMIT}",
            "git submodule update --init && cat library/answer",
        ),
        by_the_user=f"git init -q ../library && cd ../library && echo 42 > answer && {_COMMIT}",
    ),
    "git lfs": Job(
        ("git-lfs",),
        (
            f"git lfs track '*.bin' && echo 42 > answer.bin && {_COMMIT}",
            "git show HEAD:answer.bin | grep oid && rm answer.bin",
            "git checkout answer.bin && cat answer.bin",
        ),
        by_the_user="git lfs install",
    ),
    "dev server": Job(
        ("python3", "chromium"),
        (
            "chromium --headless --no-sandbox --disable-gpu --no-proxy-server"
            " --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'"
            ' --user-data-dir="$TMPDIR/browser" --dump-dom http://127.0.0.1:$PORT/'
            " | grep -o '<body>[0-9]*' | cut -c7-",
        ),
        {"index.html": "<body><script>document.body.textContent = 6 * 7</script>"},
        server="python3 -m http.server $PORT --bind 127.0.0.1",
    ),
}
