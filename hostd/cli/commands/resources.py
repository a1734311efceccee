"""Show everything that the daemon owns, by scope, with the line that created each item.

examples:
  hostd resources
  hostd resources mcp
  hostd resources --json
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from hostd.client import ClientError, connect
from hostd.client.terminal import one_line, to_json, width

Item = dict[str, Any]

_SITE_COLUMN = 56


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--all", action="store_true", help="list the Host's own methods and plumbing too")
    add = parser.add_mutually_exclusive_group().add_argument
    add("name", nargs="?", metavar="SCOPE", help="only this one, as in `mcp` or `sessions`")
    add("--json", action="store_true", help="print the whole census as JSON")


def run(args: argparse.Namespace) -> int:
    with connect() as client:
        census = client.call("host.resources")
    if args.json:
        print(to_json(census, indent=2))
        return 0
    host = _nest(census["items"])
    tops = _find(host, args.name) if args.name else [host]
    if not tops:
        raise ClientError(f"There is no scope {args.name!r}. `hostd resources` shows them all.")
    counts: Counter[str] = Counter()
    for top in tops:
        counts.update(item["kind"] for item in _below(top))
        for branch, item in [("", top), *_branches(top, fold=not args.all)]:
            print(_line(branch, item))
    print("\n" + (", ".join(f"{kind} {n}" for kind, n in counts.most_common()) or "It is empty."))
    for problem in census["problems"]:
        if not args.name or problem["owner"] in {top["owner"] for top in tops}:
            print(
                one_line("problem in {owner}: {kind} {name} ({site}): {message}".format(**problem))
            )
    return 0


def _nest(items: list[Item]) -> Item:
    """The census is depth first, so each item belongs to the last one a level above it."""
    path: list[Item] = [{"kind": "scope", "name": "host", "owner": "host", "held": []}]
    for item in items:
        path[item["depth"] :] = [item | {"held": []}]
        path[-2]["held"].append(path[-1])
    return path[0]


def _below(scope: Item) -> Iterator[Item]:
    for item in scope["held"]:
        yield item
        yield from _below(item)


def _find(host: Item, name: str) -> list[Item]:
    scopes = (item for item in _below(host) if item["kind"] == "scope")
    return [scope for scope in scopes if name in (scope["name"], scope["name"].partition(":")[2])]


def _branches(scope: Item, *, fold: bool, indent: str = "") -> Iterator[tuple[str, Item]]:
    held = [] if fold and scope["kind"] == "worker" else scope["held"]
    if fold and scope["owner"] == "host" and (n := sum(i["kind"] == "method" for i in held)):
        folded = {"kind": str(n), "name": "methods", "owner": "host", "held": []}
        held = [folded, *(item for item in held if item["kind"] != "method")]
    for item in held:
        last = item is held[-1]
        yield indent + ("└─ " if last else "├─ "), item
        yield from _branches(item, fold=fold, indent=indent + ("   " if last else "│  "))


def _line(branch: str, item: Item) -> str:
    if item["kind"] == "scope":
        begins_a_generation = item["name"] == item["owner"] != "host"
        generation = f", generation {item['generation']}" if begins_a_generation else ""
        return branch + one_line(item["name"]) + generation
    if item["kind"] == "worker":
        return f"{branch}worker, {item['name']}, {item['memory_mb']:.0f} MB"
    label = branch + one_line(f"{item['kind']} {item['name']}")
    site = "/".join(PurePath(one_line(item.get("site", ""))).parts[-2:])
    return f"{label}{' ' * max(_SITE_COLUMN - width(label), 2)}{site}".rstrip()
