"""Limits past which something is cut short or left out, and the work goes on."""

import re
from pathlib import Path

from ...kit import Check
from ..rig import CappedDaemon
from .steps import KIB, MIB, Trial, add_sized_server, call_tool


def _printed(daemon: CappedDaemon, size: int) -> str:
    return str(call_tool(daemon, "shell", command=f"yes | tr -d '\\n' | head -c {size}")["output"])


def tool_output(check: Check, daemon: CappedDaemon) -> None:
    check.equal(len(_printed(daemon, 30_000).strip("y")), 0, "what is added to 30,000 characters")
    longer = _printed(daemon, 30_001)
    check.expect(len(longer) <= 30_000, "30,001 characters are cut to the limit", len(longer))
    check.expect(longer.strip("y"), "a marker says so")


def spill_file(check: Check, daemon: CappedDaemon) -> None:
    before = daemon.peak_rss_mib()
    for size in (16 * MIB, 200 * MIB):
        (name,) = re.findall(r"/\S+[^\s.\]]", _printed(daemon, size))
        check.equal(Path(name).stat().st_size, 16 * MIB, f"the spill of {size // MIB} MiB")
    growth = daemon.peak_rss_mib() - before
    check.expect(growth < 30, "the Host's peak grows by less than 30 MiB", growth)


def page_bytes(check: Check, daemon: CappedDaemon) -> None:
    for size, more in ((3 * MIB, False), (5 * MIB, True)):
        items = [{"role": "user", "text": "x" * size}] * 5
        imported = daemon.call("session.import", cwd="/", origin="soak", items=items)
        page = daemon.call("session.events", **imported)
        check.equal(page["more"], more, f"`more` for {5 * size // MIB} MiB of events")


def instructions(check: Check, daemon: CappedDaemon) -> None:
    for size, whole in ((64 * KIB, True), (64 * KIB + 1, False)):
        (daemon.workspace / "AGENTS.md").write_text("THE END".rjust(size, "x"))
        daemon.run("Go.")
        read = daemon.model.requests[-1].instructions
        check.equal(("xxxx" in read, "THE END" in read), (True, whole), f"start and end of {size}")


def audit_text(check: Check, daemon: CappedDaemon) -> None:
    for size in (16_000, 16_001):
        call_tool(daemon, "shell", command=(line := "true ".ljust(size, "x")))
        (record,) = daemon.call("audit.query", kind="action", newest_first=True, limit=1)["records"]
        kept = record["arguments"]["command"]
        check.equal((kept == line, len(kept) <= 16_000), (size == 16_000, True), f"{size} kept")


def mcp_images(check: Check, daemon: CappedDaemon) -> None:
    add_sized_server(daemon)
    most = 15 * MIB // 4
    for sizes, kept in (([99] * 8, 8), ([99] * 9, 8), ([most], 1), ([most + 1], 0)):
        images = call_tool(daemon, "sized.t0", images=sizes).get("images", [])
        check.equal(len(images), kept, f"what is kept of {len(sizes)} of {sizes[0]} bytes")


def mcp_offered(check: Check, daemon: CappedDaemon) -> None:
    for tools, offered in ((40, 40), (41, 0)):
        add_sized_server(daemon, tools)
        daemon.run("Go.")
        names = [name for name in daemon.model.requests[-1].tools if name.startswith("sized")]
        check.equal(len(names), offered, f"how many of {tools} tools are offered by name")


def mcp_instructions(check: Check, daemon: CappedDaemon) -> None:
    add_sized_server(daemon)
    daemon.run("Go.")
    read = daemon.model.requests[-1].instructions
    check.equal(("THE END" in read, "THE ENDB" in read), (True, False), "what is read, and past it")


TRIALS: dict[str, Trial] = {
    "a tool's output, 30,000 characters": tool_output,
    "a spill file, 16 MiB": spill_file,
    "a page of events, 16 MiB": page_bytes,
    "AGENTS.md, 64 KiB": instructions,
    "a text in the audit record, 16,000 characters": audit_text,
    "an MCP result's images, 8 of 3.75 MiB": mcp_images,
    "MCP tools offered by name, 40": mcp_offered,
    "an MCP server's instructions, 4,000 characters": mcp_instructions,
}
