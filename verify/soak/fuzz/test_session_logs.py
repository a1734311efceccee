"""Damaged session logs. Each opens, keeps its bytes, and can be read, forked and continued."""

from hostd.client import RpcError
from hostd.testing.scripted import Call, Say
from verify.soak.fuzz.mutation import damage_bytes, damage_json, damage_lines

_NAME = "damaged"


def test_a_damaged_log_opens_and_keeps_its_bytes(daemon, fuzz):
    valid = _valid_log(daemon)
    file = daemon.home / "sessions" / _NAME / "rollout.jsonl"
    file.parent.mkdir()

    def use():
        daemon.call("session.list")
        daemon.call("session.search", query="nowhere")
        damage = daemon.call("session.get", session_id=_NAME)["damage"]
        daemon.events(_NAME)
        daemon.call("session.export", session_id=_NAME)
        daemon.call("session.delete", **daemon.call("session.fork", session_id=_NAME))
        # Settings may be damaged into other valid ones, and that is not for the reader to see.
        settings = {"cwd": str(daemon.workspace), "model": "scripted", "runtime": "native"}
        daemon.call("session.update", session_id=_NAME, **settings)
        turn = daemon.run("Go on.", _NAME)
        assert turn["text"] == "Done.", turn["error"]
        daemon.call("session.rewind", session_id=_NAME, turn_id=turn["turn_id"])
        daemon.call("session.compact", session_id=_NAME)
        return "reported" if damage else "opened"

    def try_one(rng):
        lines, way = valid[: rng.choice([len(valid), rng.randint(2, len(valid))])], rng.random()
        if way < 0.7:
            index = rng.randrange(len(lines))
            lines[index] = damage_json(rng, lines[index])
        elif way < 0.8:
            lines = damage_lines(rng, lines)
        content = b"\n".join([*lines, b""])
        file.write_bytes(content := damage_bytes(rng, content) if way >= 0.8 else content)
        try:
            return use()
        except (RpcError, AssertionError) as error:
            if isinstance(error, RpcError) and error.kind == "unsupported_format":
                return "of another format"
            changed = [line[:500] for line in content.split(b"\n") if line and line not in valid]
            raise AssertionError(str(error), changed) from error
        finally:
            daemon.call("session.close", session_id=_NAME)
            assert file.read_bytes().startswith(content), "its old bytes are kept"

    fuzz(try_one)


def _valid_log(daemon):
    """With each type of event that a native turn logs."""
    plan = Call("update_plan", {"plan": [{"step": "Begin", "status": "pending"}]})
    daemon.model.script([Say("Well.", reasoning="Hm."), plan, Call("shell", {"command": ["true"]})])
    daemon.model.default = "Done."
    session = daemon.session(approval_policy="untrusted")
    daemon.call("session.subscribe", session_id=session)
    daemon.call("turn.start", session_id=session, input="Go.")
    for event in daemon.client.events(session):
        if event["type"] == "approval.requested":
            daemon.call("approval.respond", approval_id=event["approval_id"], decision="allow")
        elif event["type"] == "turn.finished":
            break
    daemon.call("session.compact", session_id=session)
    daemon.call("session.update", session_id=session, sandbox_mode="read-only")
    daemon.call(
        "session.rewind", session_id=session, turn_id=daemon.run("More.", session)["turn_id"]
    )
    return (daemon.home / "sessions" / session / "rollout.jsonl").read_bytes().splitlines()
