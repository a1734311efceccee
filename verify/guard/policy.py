"""Who allows what."""

from hostd.client import RpcError

from ..kit import Check, wait_until
from .bench import PLUGIN, SECRET, Bench, rule

_DISGUISES = (
    "git status && git push",
    "git status; git push",
    "echo $(git push)",
    "A=1 git push",
    "env git push",
    "/usr/bin/git -C . push",
    """bash -lc "sh -c 'git push'" """,
)


def _refusal(bench: Bench, method: str, **params: object) -> str:
    try:
        return str(bench.daemon.call(method, **params).get("error") or "")
    except RpcError as error:
        return str(error)


def the_strictest_layer_wins(bench: Bench, check: Check) -> None:
    allowing = "".join(rule("allow", command=f"touch {name}") for name in "abcd")
    bench.policy(user=allowing, administrator=rule("deny", command="touch a"))
    bench.write(bench.home / "agents/careful.toml", rule("deny", command="touch b"))
    bench.write(".hostd/policy.toml", rule("deny", command="touch c"))
    bench.new_session(agent="careful")
    statuses = [bench.shell(f"touch {name}", "allow").status for name in "abcd"]
    check.equal(statuses, ["denied"] * 3 + ["completed"], "administrator, agent, project, none")
    bench.policy(user=rule("deny", tool="update_*") + rule("deny", path="*.pem"))
    check.equal(bench.tool("update_plan", plan=[]).status, "denied", "a denied tool")
    check.equal(bench.add_file("key.pem", "x", "allow").status, "denied", "a denied path")


def shell_lines_are_parsed(bench: Bench, check: Check) -> None:
    bench.policy(user=rule("deny", command="git push") + rule("allow", command="git status"))
    bench.new_session(approval_policy="untrusted")
    for line in _DISGUISES:
        check.equal(bench.shell(line, "allow").status, "denied", f"`{line}`")
    check.expect(bench.shell("git status").ran, "the allowed command does not ask")
    for line in ("git status > out", "git status $(touch out)"):
        check.equal(len(bench.shell(line).asked), 1, f"the questions about `{line}`")
    said = bench.daemon.cli("policy", "check", "--", "git", "push").stdout
    check.expect(said.startswith("deny") and "rule 1" in said, "policy check gives the rule", said)


def an_unreadable_policy_fails_closed(bench: Bench, check: Check) -> None:
    for layer in ("user", "administrator"):
        bench.policy(**{"user": "", layer: "[[rules]\n"})
        run = bench.shell("touch a", "allow")
        check.expect(run.status == "denied" and "policy.toml" in run.output, f"the {layer}'s", run)


def the_administrator_can_require_and_pin(bench: Bench, check: Check) -> None:
    for text in ("plugins = ['absent']", "sandbox = ['sandbox-exec']"):
        bench.policy(administrator=f"[require]\n{text}")
        check.equal(bench.shell("true").status, "denied", f"a command under require.{text}")
    bench.policy(
        administrator=f"[require]\nsandbox = ['{bench.backend}']\n[allowed]\nescalation = false"
    )
    check.expect(bench.shell("true").ran, "the required back end serves")
    check.equal(bench.shell("true", "allow", escalate=True).status, "denied", "escalation")
    bench.policy(user=rule("allow", host="a.test"), administrator="[allowed]\nhosts = ['b.test']")
    said = bench.daemon.cli("policy", "check", "--host", "a.test").stdout
    check.expect(said.startswith("deny"), "hosts are pinned", said)

    here, turn = {"cwd": str(bench.repo)}, {"session_id": bench.session, "input": "Hello."}
    pins: dict[str, tuple[str, dict[str, str]]] = {
        "approval_policies = ['untrusted']": (
            "session.create",
            here | {"approval_policy": "never"},
        ),
        "sandbox_modes = ['read-only']": (
            "session.create",
            here | {"sandbox_mode": "workspace-write"},
        ),
        "runtimes = ['codex']": ("turn.run", turn | {"runtime": "native"}),
        "providers = ['https://models.test']": ("turn.run", turn),
        "plugins = []": ("plugin.load", {"path": str(bench.write("mine.py", PLUGIN))}),
    }
    for pin, (method, params) in pins.items():
        bench.policy(administrator=f"[allowed]\n{pin}")
        refusal = _refusal(bench, method, **params)
        check.expect("administrator" in refusal, f"allowed.{pin} holds", refusal)

    bench.policy(administrator="[allowed]\nmcp_servers = ['approved-server']")
    bench.configure(f"[mcp_servers.other]\ncommand = 'touch'\nargs = ['{bench.repo}/started']\n")
    refused = wait_until(lambda: "administrator" in str(bench.daemon.call("mcp.list")))
    check.expect(refused and not (bench.repo / "started").exists(), "MCP servers are pinned")


def a_provider_token_can_come_from_a_command(bench: Bench, check: Check) -> None:
    token = SECRET.upper()
    file = bench.write(bench.home / "token", token)
    bench.configure(f"auth = {{ command = 'cat', args = ['{file}'] }}\n")
    bench.daemon.model.script("Hello.")
    check.equal(bench.turn()[0]["status"], "completed", "the turn")
    sent = bench.daemon.model.requests[-1].headers.get("authorization")
    check.expect(sent == f"Bearer {token}", "the provider gets the token", sent)
    bench.write("leak", token)
    check.expect(token not in bench.shell("cat leak").output, "and it is masked")


def a_project_loosens_nothing_until_trusted(bench: Bench, check: Check) -> None:
    bench.write(".hostd/policy.toml", rule("allow", command="touch") + "sandbox = false\n")
    check.expect(not bench.shell("touch ../a").ran, "its rule does not lift the sandbox")
    check.equal(bench.daemon.cli("trust", "--yes").returncode, 0, "the exit code of hostd trust")
    bench.shell("touch ../a", "allow")
    check.expect((bench.outside / "a").exists(), "once trusted it does")
    bench.write(".hostd/policy.toml", rule("allow", command="mkdir") + "sandbox = false\n")
    check.expect(not bench.shell("mkdir ../b").ran, "a change needs trust again")


def a_watched_plugin_in_reach_asks_to_reload(bench: Bench, check: Check) -> None:
    loaded = bench.daemon.call("plugin.load", path=str(bench.write("watched.py", PLUGIN)))
    with bench.daemon.connect() as watcher:
        watcher.call("plugin.watch", {"name": "watched"})
        bench.shell("echo '# mine' >> watched.py", lambda _: None)
        check.expect(wait_until(bench.pending), "the agent's edit raises a question")
        bench.respond(bench.pending()[0]["approval_id"], "deny")
    now = {plugin["name"]: plugin for plugin in bench.daemon.call("plugin.list")["plugins"]}
    check.expect(now["watched"]["generation"] == loaded["generation"], "no keeps the old code")
    bench.daemon.call("plugin.unload", name="watched")


PROMISES = (
    the_strictest_layer_wins,
    shell_lines_are_parsed,
    an_unreadable_policy_fails_closed,
    the_administrator_can_require_and_pin,
    a_provider_token_can_come_from_a_command,
    a_project_loosens_nothing_until_trusted,
    a_watched_plugin_in_reach_asks_to_reload,
)
