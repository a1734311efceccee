"""Limits past which something is cut short or left out, and the work goes on."""

from verify.soak.limits.attempts import KIB, MIB, add_sized_server, call_tool


def _printed(daemon, size):
    return str(call_tool(daemon, "shell", command=f"yes | tr -d '\\n' | head -c {size}")["output"])


def test_a_tools_output_is_cut_to_30_000_characters(daemon):
    assert len(_printed(daemon, 30_000).strip("y")) == 0
    longer = _printed(daemon, 30_001)
    assert len(longer) <= 30_000, "30,001 characters are cut to the limit"
    assert longer.strip("y"), "a marker says so"


def test_a_page_of_events_ends_after_8_mib(daemon):
    for size, more in ((MIB, False), (3 * MIB, True)):
        items = [{"role": "user", "text": "x" * size}] * 5
        imported = daemon.call("session.import", cwd="/", origin="soak", items=items)
        page = daemon.call("session.events", **imported)
        assert page["more"] == more


def test_agents_md_is_read_up_to_64_kib(daemon):
    for size, whole in ((64 * KIB, True), (64 * KIB + 1, False)):
        (daemon.workspace / "AGENTS.md").write_text("THE END".rjust(size, "x"))
        daemon.run("Go.")
        read = daemon.model.requests[-1].instructions
        assert ("xxxx" in read, "THE END" in read) == (True, whole)


def test_a_text_in_the_audit_record_is_cut_to_16_000_characters(daemon):
    for size in (16_000, 16_001):
        call_tool(daemon, "shell", command=(line := "true ".ljust(size, "x")))
        (record,) = daemon.call("audit.query", kind="action", newest_first=True, limit=1)["records"]
        kept = record["arguments"]["command"]
        assert (kept == line, len(kept) <= 16_000) == (size == 16_000, True)


def test_an_mcp_result_keeps_8_images_of_limited_size(daemon):
    add_sized_server(daemon)
    most = 15 * MIB // 4
    for sizes, kept in (([99] * 8, 8), ([99] * 9, 8), ([most], 1), ([most + 1], 0)):
        images = call_tool(daemon, "sized.t0", images=sizes).get("images", [])
        assert len(images) == kept


def test_up_to_40_mcp_tools_are_offered_by_name(daemon):
    for tools, offered in ((40, 40), (41, 0)):
        add_sized_server(daemon, tools)
        daemon.run("Go.")
        names = [name for name in daemon.model.requests[-1].tools if name.startswith("sized")]
        assert len(names) == offered
