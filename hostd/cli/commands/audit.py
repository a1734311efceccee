"""Show, export or verify the record of what agents did, and who allowed it.

examples:
  hostd audit
  hostd audit --decision deny --since 2030-01-31
  hostd audit --kind connection --host '*.github.com'
  hostd audit --kind request --secret GITHUB_TOKEN
  hostd audit export --format csv > audit.csv
  hostd audit summary --agent reviewer --day 2030-01-31
  hostd audit verify
  hostd audit prune

Filters take wildcards. Times are in UTC. `verify` exits 1 at the first changed or missing record.
"""

import argparse
import csv
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import chain, islice
from typing import Any

from hostd.client import SyncClient, UsageError, connect
from hostd.client.terminal import plain, table, to_json, warn

Record = dict[str, Any]

_PAGE = 1_000
_SHOWN = 50
_OF_A_SUMMARY = ("agent", "host", "by", "day", "since", "until")
_FILTERS = ("kind", "session_id", "tool", "decision", "secret", "text", *_OF_A_SUMMARY)
_TAKEN_BY = {"summary": _OF_A_SUMMARY, "verify": (), "prune": ()}
_DECISIONS = ("allow", "deny", "allow_session", "allow_always", "cancelled", "expired")
_BESIDE_A_HOST = re.compile(r"(?s)^\w+://|(:\d+)?(/.*)?$")
_COLUMNS = (
    "seq",
    "time",
    "kind",
    "session_id",
    "agent",
    "tool",
    "decision",
    "status",
    "by",
    "rule",
)
_SUBJECTS = (
    *("what", "action", "name", "batch", "job_id", "schedule", "keys", "state"),
    *("file", "peer", "status", "cwd", "project"),
)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", nargs="?", choices=("list", "export", "summary", "verify", "prune"))
    add("--kind", help="action, approval, connection, request, turn, plugin, setting, ...")
    add("--session", dest="session_id", metavar="ID")
    add("--agent", metavar="NAME")
    add("--tool", metavar="NAME")
    add("--decision", help="allow or deny")
    add("--host")
    add("--by", metavar="WHO", help="the client that answered an approval, or made a change")
    add("--secret", metavar="NAME", help="a credential that was sent")
    add("--day", help="as in 2030-01-31")
    add("--text", help="any record that holds this text")
    add("--since", metavar="TIME", help="as in 2030-01-31 or 2030-01-31T09:00")
    add("--until", metavar="TIME")
    add("-n", "--limit", type=int, metavar="N", help=f"the last N (a table's default: {_SHOWN})")
    add("--format", choices=("table", "jsonl", "csv"), help="default: table; for export, jsonl")
    add("--json", dest="format", action="store_const", const="jsonl", help="as --format jsonl")


def run(args: argparse.Namespace) -> int:
    if args.limit is not None and args.limit < 1:
        raise UsageError("--limit must be at least 1.")
    _refuse_unused(args)
    form = args.format or ("jsonl" if args.action == "export" else "table")
    filters = {name: getattr(args, name) for name in _FILTERS if getattr(args, name)}
    with connect() as client:
        match args.action:
            case "verify":
                return _verify(client.call("audit.verify"), form)
            case "summary":
                _summarise(client.call("audit.summary", filters), form)
            case "prune":
                _say_pruned(client.call("audit.prune"), form)
            case _:
                limit = args.limit or (_SHOWN if form == "table" else None)
                records = _records(client, filters, limit)
                first = list(islice(records, 1))
                if not first and ((hint := _hint(client, filters)) or form == "table"):
                    warn(f"No record matches.{hint}")
                records = chain(first, records)
                _print(list(islice(records, limit))[::-1] if limit else records, form)
    return 0


def _refuse_unused(args: argparse.Namespace) -> None:
    """Refuse options that the action ignores, such as `prune --until DAY`."""
    if (taken := _TAKEN_BY.get(args.action)) is None:
        return
    unused = [name for name in (*_FILTERS, "limit") if getattr(args, name) and name not in taken]
    if unused or args.format == "csv":
        option = unused[0].removesuffix("_id") if unused else "format csv"
        raise UsageError(f"`hostd audit {args.action}` takes no --{option}.")


def _hint(client: SyncClient, filters: Record) -> str:
    """Name a filter that looks mistyped, since no records would read as "it never happened"."""
    meant = {"host": _BESIDE_A_HOST.sub("", filters["host"])} if "host" in filters else {}
    kinds = client.call("audit.summary")["kinds"] if "kind" in filters else ()
    for name, known in (("kind", kinds), ("decision", _DECISIONS)):
        given = filters.get(name, "")
        near = [each for each in known if each[:3] == given[:3].lower()]
        if near and not any(fnmatchcase(each, given) for each in known):
            meant[name] = near[0]
    options = [f"--{name} {value}" for name, value in meant.items() if value != filters[name]]
    return f" Did you mean {' '.join(options)}?" if options else ""


def _say_pruned(removed: Record, form: str) -> None:
    if form != "table":
        print(to_json({"removed": removed}))
    else:
        counts = ", ".join(f"{kind} {count}" for kind, count in removed.items())
        print(f"Removed, as [retention] in the policy says: {counts}.")


def _verify(finding: Record, form: str) -> int:
    if form != "table":
        print(to_json(finding))
    elif finding["ok"]:
        print(f"Intact: {finding['records']} records, up to {finding['seq']}: {finding['hash']}")
    else:
        print(plain(f"Broken: {finding['problem']}"))
    return 0 if finding["ok"] else 1


def _summarise(summary: Record, form: str) -> None:
    if form != "table":
        print(to_json(summary))
        return
    print(f"{summary['records']} records")
    refused = (host for host in summary["hosts"] if host["denied"] or host["denied_requests"])
    sections = {
        "What left the machine": list(map(_traffic, summary["traffic"])),
        "What was refused": [
            {"host": h["host"], "connections": h["denied"], "requests": h["denied_requests"]}
            for h in refused
        ],
        "Who answered": summary["answers"],
        "Use by day": summary["usage"],
    }
    for title, rows in sections.items():
        if rows:
            print(f"\n{title}")
            table([[name.upper() for name in rows[0]], *(list(row.values()) for row in rows)])


def _traffic(row: Record) -> Record:
    agent, runtime = row["agent"], row["runtime"]
    grounds = {"answer": f"an answer from {row['allowed_by']}", "default": "default"}
    return {
        "host": row["host"],
        "agent": f"{agent} ({runtime})" if agent and runtime else agent or runtime,
        **{name: row[name] for name in ("secret", "connections", "requests", "changes")},
        "allowed by": grounds.get(row["grounds"], row["allowed_by"]),
    }


def _records(client: SyncClient, filters: Record, last: int | None) -> Iterator[Record]:
    """Every record that matches: oldest first, or newest first if only the `last` are wanted."""
    query = filters | {"limit": min(last or _PAGE, _PAGE), "newest_first": bool(last)}
    while True:
        page = client.call("audit.query", query)
        yield from page["records"]
        if not page["more"]:
            return
        query["before" if last else "after"] = page["records"][-1]["seq"]


def _print(records: Iterable[Record], form: str) -> None:
    if form == "jsonl":
        for record in records:
            print(to_json(record))
    elif form == "csv":
        writer = csv.writer(sys.stdout)
        writer.writerow([*_COLUMNS, "what"])
        for record in records:
            writer.writerow(map(_cell, [*(record.get(n, "") for n in _COLUMNS), _what(record)]))
    elif rows := [_row(record) for record in records]:
        table([("SEQ", "TIME (UTC)", "KIND", "SESSION", "DECISION", "WHAT"), *rows])


def _row(record: Record) -> tuple[object, ...]:
    time = record["time"][:19].replace("T", " ")
    decision = record.get("decision", "") + (" (asked)" if "answer" in record else "")
    return record["seq"], time, record["kind"], record.get("session_id"), decision, _what(record)


def _what(record: Record) -> str:
    if record["kind"] == "request" and "path" in record:
        secrets = f", with {_flat(record['secrets'])}" if "secrets" in record else ""
        place = f"{record.get('host')}:{record.get('port')}{record['path']}"
        return f"{record.get('method')} {place}{secrets}"
    if "host" in record:
        return f"{record['host']}:{record['port']}" if "port" in record else str(record["host"])
    if command := record.get("command"):
        return command if isinstance(command, str) else shlex.join(map(str, command))
    if "tool" in record:
        detail = record.get("status") or record.get("writes") or record.get("arguments") or ""
        return f"{record['tool']} {_flat(detail)}"
    return " ".join(_flat(record[name]) for name in _SUBJECTS if name in record)


def _flat(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return to_json(value) if isinstance(value, dict) else str(value)


def _cell(value: object) -> str:
    """Format a CSV cell, escaping text that a spreadsheet would run as a formula."""
    text = plain(str(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
