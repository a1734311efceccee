"""The limits on what the model is told beside the conversation: memory, skills and web search."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from verify.kit import wait_until
from verify.soak.limits.attempts import assert_limit, call_tool, failure, set_up_plugin


def _learned(daemon, facts, message="Go."):
    """What the memory gains from a session in which the model finds these facts."""

    def known():
        return {fact["text"] for fact in daemon.call("memory.get")["facts"]}

    before, found = known(), json.dumps({"facts": facts, "drop": []})
    daemon.model.default = lambda asked: "Done." if asked.tools else found
    set_up_plugin(daemon, "memory", idle_seconds=0.2)
    session = daemon.session()
    daemon.run(message, session)

    def over():
        log = (daemon.home / "logs" / "hostd.log").read_text()
        return not daemon.call("memory.status")["waiting"] or "is full" in log

    wait_until(over)
    return sorted(known() - before)


def test_memory_reads_4_000_characters_of_a_message(daemon):
    for size in (4_000, 4_001):
        _learned(daemon, [], "THE END".rjust(size, "x"))
        read = daemon.model.requests[-1].text
        assert ("THE EN" in read, "THE END" in read) == (True, size == 4_000)


def test_memory_learns_20_facts_of_500_characters_at_once(daemon):
    for size in (20, 21):
        facts = [f"Fact {number} of {size}." for number in range(size)]
        assert len(_learned(daemon, facts)) == 20
    facts = ["A fact ".ljust(size, "x") for size in (500, 501)]
    assert list(map(len, _learned(daemon, facts))) == [500]


def _remember(daemon, size):
    lines = (f"- The user once counted as far as {number}.\n" for number in range(size // 50))
    daemon.call("memory.set", text="".join(lines).ljust(size - 1, "x") + "\n")


def test_the_memory_file_holds_a_million_characters(daemon):
    assert_limit(daemon, _remember, 1_000_000, "1000000")
    for size, gained in ((999_000, 1), (1_000_000, 0)):
        _remember(daemon, size)
        assert len(_learned(daemon, ["A fact."])) == gained


def test_a_prompt_has_6_000_characters_of_memory(daemon):
    for count in (50, 70):
        lines = (f"- {number} ".ljust(99, "x") + "\n" for number in range(count))
        daemon.call("memory.set", text="".join(lines))
        daemon.run("Go.")
        told = daemon.model.requests[-1].instructions.count("xxx\n")
        claim = f"of {count} facts of 100 characters, all that fit are told"
        assert min(count, 60) - 2 <= told <= 60, claim


def skills(daemon, size):
    for number in range(size):
        (folder := daemon.home / "skills" / f"s{number}").mkdir(parents=True, exist_ok=True)
        (folder / "SKILL.md").write_text(f"---\ndescription: {'§' * 100}\n---\n", "utf-8")
    listed = daemon.call("skill.list")
    return len(listed["skills"]) != size and listed["problems"]


def test_skill_descriptions_share_16_000_characters(daemon):
    for size, least in ((160, 16_000), (161, 15_900), (1_000, 16_000)):
        skills(daemon, size)
        daemon.run("Go.")
        told = daemon.model.requests[-1].instructions.count("§")
        assert least <= told <= 16_000, f"{size} descriptions share the room"


def _search(daemon, query, results=1):
    found = [{"url": f"https://example.com/{n}", "title": "Found"} for n in range(results)]

    class Engine(BaseHTTPRequestHandler):
        def handle(self):
            while self.rfile.readline().strip():
                pass
            page = json.dumps({"results": found})
            self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{page}".encode())

    with HTTPServer(("127.0.0.1", 0), Engine) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}"
            set_up_plugin(daemon, "web_search", search_url=url)
            return call_tool(daemon, "web_search", query=query)
        finally:
            server.shutdown()


def search_query(daemon, size):
    return failure(_search(daemon, "x" * size))


def test_a_search_shows_8_results(daemon):
    for size in (8, 9):
        shown = _search(daemon, "x", size)["output"].count("Found")
        assert shown == 8


@pytest.mark.parametrize(
    ("attempt", "limit", "says"),
    [
        (skills, 1_000, "1000"),
        (search_query, 2_000, "2000"),
    ],
)
def test_input_is_taken_at_the_limit_and_refused_past_it(daemon, attempt, limit, says):
    assert_limit(daemon, attempt, limit, says)
