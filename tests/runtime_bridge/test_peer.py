import pytest

from runtime_bridge import PeerEnded, StdioPeer


@pytest.fixture
def start(rig):
    async def start(script, max_line=1 << 20, **options):
        bridge = rig.plugin()
        process = await bridge.open_process(["sh", "-c", script], grace=0)
        return StdioPeer(bridge, process, max_line=max_line, **options)

    return start


async def received(peer):
    messages = []
    try:
        while True:
            messages.append(await peer.receive())
    except PeerEnded:
        return messages


async def test_a_message_makes_the_round_trip(start):
    peer = await start("cat")
    for sent in ({"text": "a\nb \udc80"}, b'{"text": "a\\nb \\udc80"}'):
        await peer.send(sent)
        assert await peer.receive() == {"text": "a\nb \udc80"}


async def test_lines_that_are_not_objects_go_to_the_tail(start):
    peer = await start(r"""printf 'banner\n[1]\n\377\n{"a": 1}\r\n{"b": 2}'""")
    assert await received(peer) == [{"a": 1}, {"b": 2}]
    assert peer.tail == "banner\n[1]\n\ufffd"


@pytest.mark.parametrize(("end", "cause"), [("exit 3", "code 3"), ("kill -9 $$", "signal 9")])
async def test_an_exit_is_named_with_the_end_of_stderr(start, end, cause):
    peer = await start(f"seq 100000 >&2; {end}")
    with pytest.raises(PeerEnded, match=cause):
        await peer.receive()
    assert peer.tail.endswith("99999\n100000")
    assert len(peer.tail) <= 2_000
    await peer.send({"too": "late"})


async def test_a_descendant_that_holds_the_pipes_neither_hides_the_exit_nor_survives(start):
    peer = await start("sleep 600 & echo '{}'; exit 4")
    assert await received(peer) == [{}]
    assert peer.process.returncode == 4
    await peer.process.wait_ended()


@pytest.mark.parametrize("flood", ["echo 123456789; echo 1", "printf 123456789", "cat /dev/zero"])
async def test_a_line_past_the_limit_ends_the_messages(start, flood):
    peer = await start(f"echo 12345678; {flood}", max_line=8)
    assert await peer.receive_line() == b"12345678"
    for _ in range(2):
        with pytest.raises(PeerEnded, match="more than"):
            await peer.receive_line()


async def test_stderr_is_passed_on_in_lines_of_bounded_length(start):
    lines = []
    peer = await start("printf 'a\\n%0200000d\\nb' 1 >&2", on_stderr=lines.extend)
    await peer.wait()
    assert lines == [b"a", b"0" * 4_000, b"b"]


@pytest.mark.parametrize("then", ["exit 1", "sleep 600"])
async def test_a_bug_in_the_stderr_callback_is_not_reported_as_the_peers_exit(start, then):
    peer = await start(f"echo oops >&2; {then}", on_stderr=lambda lines: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        await peer.receive()
