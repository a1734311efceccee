"""What hostd reads from the calls that Gemini CLI reports."""

import pytest
from acp import schema

from hostd_acp.calls import ReportedCall
from hostd_acp.presets import catalogue


@pytest.mark.parametrize(
    ("text", "exit_code", "stopped"),
    [
        ("Output: no such file\nExit Code: 1\nProcess Group PGID: 7", 1, False),
        ("Output: (empty)\nExit Code: 2\nBackground PIDs: 8, 9\nProcess Group PGID: 7", 2, False),
        ("Output: a log\nExit Code: 1\nand its end\nProcess Group PGID: 7", None, False),
        ("Output: half\nSignal: 9\nProcess Group PGID: 7", None, True),
        ("Command was automatically cancelled because it exceeded the timeout", None, True),
        ("Command exited with code: 3", 3, False),
    ],
)
def test_geminis_text_tells_how_a_command_ended(text, exit_code, stopped):
    style = catalogue().presets["gemini"].reports
    call = ReportedCall(style, "make", kind="execute", status="completed", raw_output=text)
    assert (call.exit_code, call.was_stopped) == (exit_code, stopped)
    assert "Output:" not in call.output
    assert "PGID" not in call.output


@pytest.mark.parametrize(("server", "host_tool"), [("hostd", "shell"), ("other", None)])
def test_a_call_to_an_mcp_server_is_known_by_its_metadata(server, host_tool):
    meta = {"gemini-cli": {"mcp": {"server_name": server, "tool_name": "shell"}}}
    call = ReportedCall(catalogue().presets["gemini"].reports)
    for change in ({"title": "make", "_meta": meta}, {"status": "completed"}):
        call = call.updated(schema.ToolCallUpdate.model_validate({"toolCallId": "a", **change}))
        assert (call.host_tool, call.tool) == (host_tool, f"{server}/shell")
