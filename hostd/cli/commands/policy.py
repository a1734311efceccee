"""Show the rules in force here, or check them against a command, tool, path, host or request.

examples:
  hostd policy
  hostd policy check -- git push origin main
  hostd policy check -- 'git status && npm publish'
  hostd policy check --tool github.merge_pull_request
  hostd policy check --host pypi.org
  hostd policy check --request 'POST https://api.github.com/user/repos' --secret GITHUB_TOKEN

`check` runs nothing. It exits 0 for allow, 3 for ask and 1 for deny.
"""

import argparse
import shlex
from typing import Any

from hostd.cli.options import folder
from hostd.client import UsageError, connect
from hostd.client.terminal import plain, table, to_json, warn

_EXIT_CODES = {"allow": 0, "deny": 1, "ask": 3}
_SUBJECTS = ("command", "line", "tool", "group", "path", "folder", "host", "secret")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action="show", cwd=None, json=False)
    actions = parser.add_subparsers(dest="action", metavar="ACTION")
    show = actions.add_parser("show", help="list the rules, layer by layer (the default)")
    check = actions.add_parser("check", help="give the verdict and the rule")
    add = check.add_argument
    add("command", nargs="*", metavar="COMMAND", help="a command's words, or one shell line")
    add("--tool", metavar="NAME", help="a tool instead, such as github.create_issue")
    add("--host", help="a host instead")
    add("--request", metavar="'METHOD URL'", help="a command's request instead")
    add("--secret", metavar="NAME", help="as if that request carried this secret")
    add("--read", metavar="PATH", help="reading a file instead")
    add("--write", metavar="PATH", help="writing a file instead")
    add("--escalate", action="store_true", help="as if it asked to run outside the sandbox")
    add("--agent", metavar="NAME", help="with this agent's rules too")
    for each in (show, check):
        each.add_argument("-C", "--cwd", metavar="DIR", help="in DIR, not in this folder")
        each.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    return _check(args) if args.action == "check" else _show(args)


def _check(args: argparse.Namespace) -> int:
    command = args.command[0] if len(args.command) == 1 else args.command or None
    subjects = (command, args.tool, args.host, args.request, args.read, args.write)
    if sum(each is not None for each in subjects) != 1:
        raise UsageError("Give one thing to check, as in `hostd policy check -- git push`.")
    params = {"command": command, "tool": args.tool, "host": args.host, "agent": args.agent}
    params |= {"path": args.read or args.write, "access": "read" if args.read else "write"}
    params |= {"cwd": folder(args.cwd), "escalate": args.escalate}
    params |= {"request": args.request, "secret": args.secret}
    with connect() as client:
        verdict = client.call("policy.check", params)
    if args.json:
        print(to_json(verdict, indent=2))
    else:
        place = "in the sandbox" if verdict["sandboxed"] else "outside the sandbox"
        where = f" ({place})" if command and verdict["decision"] != "deny" else ""
        lines = [verdict["decision"] + where, verdict["reason"], verdict["rule"]]
        print(plain("\n  ".join(filter(None, lines))))
    return _EXIT_CODES[verdict["decision"]]


def _show(args: argparse.Namespace) -> int:
    with connect() as client:
        policy = client.call("policy.get", {"cwd": folder(args.cwd)})
    if args.json:
        print(to_json(policy, indent=2))
        return int(bool(policy["error"]))
    for layer in policy["layers"]:
        print(plain(f"{layer['author']}: {layer['source']}"))
        table(("", rule["decision"], _subject(rule), _remarks(rule)) for rule in layer["rules"])
        table(("", "secret", each["name"], ", ".join(each["hosts"])) for each in layer["secrets"])
        table(("", f"[{name}]", to_json(value)) for name, value in layer["settings"].items())
    if not policy["layers"]:
        print(plain(f"No rules yet. Write them in {policy['path']}."))
    if policy["project"] and not policy["project"]["trusted"]:
        warn("This project's rules can only deny and ask until you run `hostd trust`.")
    if policy["error"]:
        warn(f"Nothing runs until the policy is fixed. {policy['error']}")
    return int(bool(policy["error"]))


def _subject(rule: dict[str, Any]) -> str:
    name = next(subject for subject in _SUBJECTS if subject in rule)
    narrowed = (", ".join(rule[key]) for key in ("methods", "paths", "operations") if key in rule)
    return " ".join([name, shlex.join(rule[name]) if name == "command" else rule[name], *narrowed])


def _remarks(rule: dict[str, Any]) -> str:
    remarks = [
        rule.get("access"),
        "outside the sandbox" if "sandbox" in rule else None,
        f"in {rule['project']}" if "project" in rule else None,
        rule.get("reason"),
    ]
    return "; ".join(filter(None, remarks))
