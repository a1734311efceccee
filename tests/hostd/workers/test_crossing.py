"""What crosses between a worker and the Host, checked against the API's own types."""

import collections.abc
import dataclasses
import inspect
import pickle
import re
import types
import typing
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import runtime_bridge as api
from runtime_bridge._api.hooks import HOOK_SPECS, HookSpecs
from runtime_bridge._worker import codec
from runtime_bridge._worker.link import Messages
from runtime_bridge._worker.remote import CLASSES, PROTOCOLS, members_of

PUBLIC = {name: getattr(api, name) for name in api.__all__}
PLAIN = (type(None), bool, int, float, str, bytes, Path, object, typing.Any, Ellipsis, None)
CONTAINERS = (tuple, list, dict, set, frozenset, typing.Union, types.UnionType)


def round_trip(value):
    return codec.decode(codec.encode(value), None)


def stuck_in(hint, seen):
    """The types within an annotation that can cross neither as data nor as a shared object."""
    origin = typing.get_origin(hint)
    if isinstance(hint, list):
        inner = hint
    elif hint in PLAIN or hint in seen or origin is typing.Literal or hint is dataclasses.KW_ONLY:
        return []
    elif origin in CONTAINERS or getattr(origin, "__module__", "") == collections.abc.__name__:
        inner = typing.get_args(hint)
    elif hint in (*PROTOCOLS, *CLASSES, api.RuntimeBridge):
        return []
    elif dataclasses.is_dataclass(hint) or (typing.get_type_hints(hint) and issubclass(hint, dict)):
        seen.add(hint)
        if not (issubclass(hint, dict) or hint.__module__.startswith("runtime_bridge.")):
            return [hint]
        inner = typing.get_type_hints(hint, localns=PUBLIC).values()
    else:
        return [hint]
    return [stuck for each in inner for stuck in stuck_in(each, seen)]


def stuck_members(interface, names):
    found = {}
    for name in names:
        member = inspect.getattr_static(interface, name)
        hints = typing.get_type_hints(getattr(member, "fget", member), localns=PUBLIC)
        if stuck := stuck_in(list(hints.values()), set()):
            found[name] = stuck
    return found


@pytest.mark.parametrize(
    "name",
    "Turn ToolContext Caller Provider Models Credentials Audit Policy Rpc Sandbox".split(),  # noqa: SIM905
)
def test_every_member_of_an_interface_takes_and_returns_what_can_cross(name):
    assert stuck_members(PUBLIC[name], members_of(PUBLIC[name])) == {}


def test_every_hook_takes_and_returns_what_can_cross():
    assert stuck_members(HookSpecs, HOOK_SPECS) == {}


def test_control_a_member_that_cannot_cross_is_found():
    class Wider(typing.Protocol):
        def pattern(self) -> list[re.Pattern]: ...

    assert stuck_members(Wider, members_of(Wider)) == {"pattern": [re.Pattern]}


def test_the_contract_uses_every_member_of_the_bridge():
    """A new member must be added to subject.py, where it runs in both modes."""
    used = set(re.findall(r"\.(\w+)", Path(__file__).with_name("subject.py").read_text()))
    assert members_of(api.RuntimeBridge).keys() - used == set()


@given(
    st.recursive(
        st.none() | st.integers() | st.binary() | st.text(st.characters()) | st.floats(0, 1),
        lambda inner: (
            st.lists(inner)
            | st.tuples(inner, inner)
            | st.dictionaries(st.text(), inner)
            | st.builds(lambda data: api.ToolOutput("x", details={"data": data}), inner)
        ),
        max_leaves=8,
    )
)
def test_data_comes_back_equal(value):
    assert round_trip(value) == value


def test_common_value_types_come_back_equal():
    values = [Path("/a\udcff"), datetime.now(UTC), {1}, api.protocol.ErrorKind.BUSY]
    assert round_trip(values) == values


def test_an_error_keeps_its_class_its_text_and_its_details():
    class Own(KeyError): ...

    error = round_trip(api.ModelError("rate_limit", "Wait.", retry_after=2))
    assert (type(error), error.kind, error.retry_after) == (api.ModelError, "rate_limit", 2)
    error = round_trip(Own("key"))
    assert (isinstance(error, KeyError), type(error).__name__, str(error)) == (True, "Own", "'key'")
    assert isinstance(round_trip(SystemExit(1)), Exception)


def test_a_live_object_is_refused_with_the_way_out():
    with pytest.raises(api.HostError, match='isolation = "none"') as raised:
        codec.encode({"inside": [object()]})
    assert raised.value.kind == "cannot_cross"


def test_a_message_cannot_name_a_function(tmp_path):
    class Creates:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    codec.decode(pickle.dumps(Creates()), lambda tag, payload: None)
    assert not (tmp_path / "made").exists()


def test_a_message_over_the_limit_is_refused_from_its_header():
    with pytest.raises(api.HostError) as raised:
        list(Messages().feed(b"\xff" * 32))
    assert raised.value.kind == "too_large"
