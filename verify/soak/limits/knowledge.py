"""The limits on what the model is told beside the conversation: memory, skills and web search."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from ...kit import Check, wait_until
from ..rig import CappedDaemon
from .steps import MIB, Trial, both_sides, call_tool, failure, set_up_plugin


def _learned(daemon: CappedDaemon, facts: list[str], message: str = "Go.") -> list[str]:
    """What the memory gains from a session in which the model finds these facts."""

    def known() -> set[str]:
        return {fact["text"] for fact in daemon.call("memory.get")["facts"]}

    before, found = known(), json.dumps({"facts": facts, "drop": []})
    daemon.model.default = lambda asked: "Done." if asked.tools else found
    set_up_plugin(daemon, "memory", idle_seconds=0.2)
    session = daemon.session()
    daemon.run(message, session)

    def over() -> bool:
        log = (daemon.home / "logs" / "hostd.log").read_text()
        return not daemon.call("memory.status")["waiting"] or "is full" in log

    wait_until(over)
    return sorted(known() - before)


def memory_message(check: Check, daemon: CappedDaemon) -> None:
    for size in (4_000, 4_001):
        _learned(daemon, [], "THE END".rjust(size, "x"))
        read = daemon.model.requests[-1].text
        check.equal(("THE EN" in read, "THE END" in read), (True, size == 4_000), f"of {size}")


def memory_facts(check: Check, daemon: CappedDaemon) -> None:
    for size in (20, 21):
        facts = [f"Fact {number} of {size}." for number in range(size)]
        check.equal(len(_learned(daemon, facts)), 20, f"what is kept of {size} facts")
    facts = ["A fact ".ljust(size, "x") for size in (500, 501)]
    check.equal(list(map(len, _learned(daemon, facts))), [500], "the size of the long fact kept")


def _remember(daemon: CappedDaemon, size: int) -> None:
    lines = (f"- The user once counted as far as {number}.\n" for number in range(size // 50))
    daemon.call("memory.set", text="".join(lines).ljust(size - 1, "x") + "\n")


def memory_file(check: Check, daemon: CappedDaemon) -> None:
    both_sides(_remember, 1_000_000, "1000000")(check, daemon)
    for size, gained in ((999_000, 1), (1_000_000, 0)):
        _remember(daemon, size)
        check.equal(len(_learned(daemon, ["A fact."])), gained, f"what is learned at {size:,}")


def memory_prompt(check: Check, daemon: CappedDaemon) -> None:
    for count in (50, 70):
        lines = (f"- {number} ".ljust(99, "x") + "\n" for number in range(count))
        daemon.call("memory.set", text="".join(lines))
        daemon.run("Go.")
        told = daemon.model.requests[-1].instructions.count("xxx\n")
        claim = f"of {count} facts of 100 characters, all that fit are told"
        check.expect(min(count, 60) - 2 <= told <= 60, claim, told)


def skills(daemon: CappedDaemon, size: int) -> object:
    for number in range(size):
        (folder := daemon.home / "skills" / f"s{number}").mkdir(parents=True, exist_ok=True)
        (folder / "SKILL.md").write_text(f"---\ndescription: {'§' * 100}\n---\n", "utf-8")
    listed = daemon.call("skill.list")
    return len(listed["skills"]) != size and listed["problems"]


def skill_descriptions(check: Check, daemon: CappedDaemon) -> None:
    for size, least in ((160, 16_000), (161, 15_900), (1_000, 16_000)):
        skills(daemon, size)
        daemon.run("Go.")
        told = daemon.model.requests[-1].instructions.count("§")
        check.expect(least <= told <= 16_000, f"{size} descriptions share the room", told)


def _search(daemon: CappedDaemon, query: str, results: int = 1, size: int = 0) -> dict[str, Any]:
    found = [{"url": f"https://example.com/{n}", "title": "Found"} for n in range(results)]

    class Engine(BaseHTTPRequestHandler):
        def handle(self) -> None:
            while self.rfile.readline().strip():
                pass
            page = json.dumps({"results": found}).ljust(size)
            self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{page}".encode())

    with HTTPServer(("127.0.0.1", 0), Engine) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            set_up_plugin(daemon, "sandbox", search_url=f"http://127.0.0.1:{server.server_port}")
            return call_tool(daemon, "web_search", query=query)
        finally:
            server.shutdown()


def search_query(daemon: CappedDaemon, size: int) -> object:
    return failure(_search(daemon, "x" * size))


def search_answer(daemon: CappedDaemon, size: int) -> object:
    return failure(_search(daemon, "x", size=size))


def search_results(check: Check, daemon: CappedDaemon) -> None:
    for size in (8, 9):
        shown = _search(daemon, "x", size)["output"].count("Found")
        check.equal(shown, 8, f"what is shown of {size} results")


TRIALS: dict[str, Trial] = {
    "a message that memory learns from, 4,000 characters": memory_message,
    "the facts that memory learns at once, 20 of 500 characters": memory_facts,
    "the memory's file, a million characters": memory_file,
    "memory in a prompt, 6,000 characters": memory_prompt,
    "skills, 1,000": both_sides(skills, 1_000, "1000"),
    "the skills' descriptions, 16,000 characters": skill_descriptions,
    "a search's query, 2,000 characters": both_sides(search_query, 2_000, "2000"),
    "a search engine's answer, 4 MiB": both_sides(search_answer, 4 * MIB, "4 MiB"),
    "a search's results, 8": search_results,
}
