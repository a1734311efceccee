import json

import anyio
import pytest

from hostd.testing import ScratchHost

PAGE = b"""
<div class="result result--ad"><a class="result__a" href="https://duckduckgo.com/y.js?x">Ad</a></div>
<div class="result"><h2><a rel="nofollow" class="result__a"
  href="//duckduckgo.com/l/?uddg=https%3A%2F%2Fa.test%2F%3Fx%3D1&amp;rut=0">A &amp; B</a></h2>
<a class="result__snippet" href="#">About <b>both</b>
  of them.</a></div>
"""
RESULT = {"url": "https://a.test/?x=1", "title": "A & B", "content": "About both of them."}


@pytest.fixture
def search(tmp_path, model, site):
    async def search(engine, *answers, **session):
        config = f'[plugins.web_search]\nsearch = "{engine}"\nsearch_url = "{site.url}/"'
        results = []
        async with ScratchHost(tmp_path, model, config) as host:
            session_id = await host.session(**session or {"approval_policy": "never"})
            for site.status, site.body in answers:
                call = {"name": "web_search", "arguments": {"query": "a & b"}}
                result = await host.call("tool.call", session_id=session_id, **call)
                results.append((result["status"], result["output"]))
        return results

    return search


@pytest.mark.parametrize(
    ("engine", "page", "path"),
    [
        ("auto", json.dumps({"results": [RESULT, {}]}).encode(), "/search?q=a+%26+b&format=json"),
        ("DuckDuckGo", PAGE, "/?q=a+%26+b"),
    ],
)
async def test_both_engines_give_titles_links_and_excerpts(search, site, engine, page, path):
    expected = "A & B\nhttps://a.test/?x=1\nAbout both of them."
    assert await search(engine, (200, page)) == [("completed", expected)]
    assert [request[1] for request in site.requests] == [path]


async def test_a_bad_answer_names_its_cause_and_no_redirect_is_followed(search, site):
    answers = {
        "search.formats": (403, b""),
        "HTTP 302": (302, b""),
        "not SearXNG's JSON": (200, b"<html>"),
        "over 4 MiB": (200, b" " * ((4 << 20) + 1)),
    }
    results = await search("searxng", *answers.values())
    for words, (status, output) in zip(answers, results, strict=True):
        assert (status, words in output) == ("failed", True), output
    assert len(site.requests) == len(answers)


async def test_a_check_for_robots_is_not_taken_for_no_results(search):
    none, robots = await search("duckduckgo", (200, b'<p class="no-results">'), (200, b"<form>"))
    assert (none, robots[0]) == (("completed", "No results."), "failed")


async def test_nothing_is_sent_without_an_approval(search, site):
    [(status, _)] = await search("duckduckgo", (200, PAGE), approvals="deny")
    assert (status, site.requests) == ("denied", [])


async def test_the_keys_also_work_in_the_sandbox_table_and_follow_changes(tmp_path, model, site):
    async def offered():
        return "web_search" in json.dumps(await host.call("tool.list", session_id=session_id))

    site.body = json.dumps({"results": [RESULT]}).encode()
    config = f'[plugins.sandbox]\nsearch = "off"\nsearch_url = "{site.url}"'
    async with ScratchHost(tmp_path, model, config) as host:
        session_id = await host.session(approval_policy="never")
        assert not await offered()
        await host.call("config.set", key="plugins.sandbox.search", value="searxng")
        with anyio.fail_after(10):
            while not await offered():
                pass
        call = {"name": "web_search", "arguments": {"query": "a"}}
        assert "A & B" in (await host.call("tool.call", session_id=session_id, **call))["output"]
