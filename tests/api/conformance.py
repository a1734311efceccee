"""A pytest plugin that checks every reply and event that a test gets against the published schemas.

The check is stricter than the schemas: a field that no type declares fails too. A run of the whole
suite also fails if some built-in method gave no reply to any test.
"""

import json
import re
from functools import cache
from pathlib import Path
from typing import get_args

import jsonschema
import pytest

from hostd.client._protocol import Exchange, Reply
from hostd.rpc.schemas import REFERENCE, protocol_schemas
from runtime_bridge import protocol
from runtime_bridge.kernel import Kernel

_PINNED = Path(__file__).with_name("rpc.txt").read_text()
RESULTS = dict(re.findall(r"(?m)^(\w+\.\w+)\n(?:    \w.*\n)*    -> (.*)", _PINNED))
"""The name of each built-in method's result type."""

_CLOSED = {"additionalProperties": False, "patternProperties": {"^x-": {}}}
_SCHEMAS = {name: schema | _CLOSED for name, schema in protocol_schemas().items()}
EVENTS = {
    _SCHEMAS[event.__name__]["properties"]["type"]["const"]: event.__name__
    for event in get_args(protocol.Event | protocol.HostEvent)
}
_WORDS = set(re.findall(r'"([\w.-]+)"', json.dumps(_SCHEMAS)))
_answered = set()


def mismatches(type_name, value):
    """Say where `value` does not fit the protocol type of this name."""
    if type_name not in _SCHEMAS:
        return []  # test_typed_protocol.py fails for a method without such a type
    return _mismatches(type_name, json.dumps(_shape(value)))


@cache
def _mismatches(type_name, text):
    schema = {"$ref": REFERENCE + type_name, "components": {"schemas": _SCHEMAS}}
    errors = jsonschema.Draft7Validator(schema).iter_errors(json.loads(text))
    return [f"{type_name} at {error.json_path}: {error.message}" for error in errors]


def _shape(value, depth=0):
    """Remove what no schema can tell apart, so that most values were checked before."""
    match value:
        case _ if depth > 8:
            return None
        case dict():
            return {key: _shape(item, depth + 1) for key, item in value.items()}
        case list() | tuple():
            shapes = (_shape(item, depth + 1) for item in value)
            return list({repr(shape): shape for shape in shapes}.values())
        case None | bool():
            return value
        case int() | float():
            return 0 if isinstance(value, int) else 0.5
    return value if isinstance(value, str) and value in _WORDS else ""


def _event_mismatches(event):
    if event.get("type") not in EVENTS:
        return [f"{event.get('type')} is not an event of the protocol"]
    return mismatches(EVENTS[event["type"]], event)


def _result_mismatches(method, result):
    _answered.add(method)
    if method == "session.events":  # one at a time, for messages that name the field
        found = [line for event in result["events"] for line in _event_mismatches(event)]
        return found + mismatches("Events", result | {"events": []})
    return mismatches(RESULTS[method], result)


@pytest.fixture(autouse=True)
def protocol_mismatches(request):
    """What did not fit the protocol so far. The test fails at its end unless this is empty."""
    found = {}
    send, take, settle, emit = Exchange.request, Exchange._take, Reply._settle, Kernel.emit

    def checked_request(self, method, params):
        line, reply = send(self, method, params)
        reply.method = method
        return line, reply

    def checked_settle(self, outcome):
        if getattr(self, "method", None) in RESULTS and not isinstance(outcome, Exception):
            found.update(dict.fromkeys(_result_mismatches(self.method, outcome)))
        settle(self, outcome)

    def checked_take(self, message):
        if hint := protocol.NOTIFICATIONS.get(message.get("method")):
            params = message["params"]
            lines = (
                _event_mismatches(params) if get_args(hint) else mismatches(hint.__name__, params)
            )
            found.update(dict.fromkeys(lines))
        take(self, message)

    def checked_emit(self, event):
        found.update(dict.fromkeys(_event_mismatches(dict(event))))
        emit(self, event)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Exchange, "request", checked_request)
        patch.setattr(Exchange, "_take", checked_take)
        patch.setattr(Reply, "_settle", checked_settle)
        patch.setattr(Kernel, "emit", checked_emit)
        yield found
    if not request.node.get_closest_marker("off_protocol"):
        assert not list(found), "See runtime_bridge/protocol."


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    _answered.update(getattr(node, "workeroutput", {}).get("answered", ()))


def pytest_sessionfinish(session):
    config, option = session.config, session.config.option
    if hasattr(config, "workeroutput"):
        config.workeroutput["answered"] = sorted(_answered)
        return
    whole_suite = config.args_source == config.ArgsSource.TESTPATHS and not (
        option.markexpr not in config.getini("addopts")
        or option.keyword
        or option.collectonly
        or option.lf
    )
    if whole_suite and not session.exitstatus and (missing := sorted(RESULTS.keys() - _answered)):
        print(f"\nNo test got a reply from these methods through a client: {', '.join(missing)}")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
