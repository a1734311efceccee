"""Long lines and texts take other paths than short ones, and must give the same results."""

import json

import pytest

from hostd.rpc.long_lines import decode_long, encode_result
from hostd.sessions.long_texts import LONG_TEXT
from hostd.testing import Call, ScratchHost
from hostd.wire import decode_line

SECRET = "made-up-secret-of-one-session"


@pytest.mark.parametrize(
    "line", [b'{"a":[1.5,"\\u00e9",null,1%b]}' % (b"0" * 30), b'"\\ud800"', b"\xef\xbb\xbf[]"]
)
async def test_a_long_line_is_read_as_a_short_one_is(line):
    assert await decode_long(line) == decode_line(line)


@pytest.mark.parametrize(
    "line", [b"[1e999]", b"[NaN]", b"[1] 2", b'"\xff"', b"[" * 100_000], ids=len
)
async def test_a_long_line_that_is_not_json_is_refused(line):
    with pytest.raises(ValueError):  # noqa: PT011
        await decode_long(line)


async def test_a_result_in_pieces_is_one_response():
    result = {
        "text": 'é"\u2028\ud800\n' * 200_000,
        "items": [*range(401)],
        "none": [],
        "next": None,
    }
    result["nested"] = [{}, {"long": [result["text"], 1]}, ""]
    line = await encode_result("7", result)
    assert json.loads(line) == {"jsonrpc": "2.0", "result": result, "id": "7"}
    assert len(line.decode().splitlines()) == 1


@pytest.mark.slow
async def test_secrets_in_a_long_message_and_a_long_patch_reach_no_log(tmp_path, model):
    text = "word\n" * (LONG_TEXT // 4) + SECRET
    model.script(Call("write_file", {"path": "long", "content": text}), "Done.")
    async with ScratchHost(tmp_path, model, "model_context_window = 10_000_000") as host:
        session = await host.call("session.create", cwd=str(host.workspace))
        result = await host.call("turn.run", **session, input=text, env={"MY_TOKEN": SECRET})
        logged = json.dumps(await host.call("session.events", **session))
    assert result["status"] == "completed"
    assert SECRET not in logged
    assert logged.count("[masked:MY_TOKEN]") >= 4
