"""The `audit` service: what goes into a record, and where it is sent."""

from collections.abc import Callable, Mapping
from pathlib import Path

from pydantic_core import to_jsonable_python

from runtime_bridge import RuntimeBridge

from ..home import Home
from ..policy.store import PolicyStore
from ..text import clipped
from .index import AuditIndex
from .log import AuditLog, AuditUnavailable
from .syslog import Syslog

MAX_TEXT = 16_000
MAX_ITEMS = 1_000
_MAX_DEPTH = 8
_OF_THE_CHAIN = frozenset({"seq", "time", "prev", "hash", "kind"})

MaskText = Callable[[str], str]


class AuditTrail:
    """The `audit` service. It masks and bounds each record, appends it, and copies it to syslog."""

    def __init__(
        self,
        bridge: RuntimeBridge,
        home: Home,
        mask_of: Callable[[str | None], MaskText],
        policies: PolicyStore,
    ) -> None:
        self.log = AuditLog(home.audit)
        self.index = AuditIndex(home.audit, home.indexes / "audit.sqlite")
        self._bridge = bridge
        self._mask_of = mask_of
        self._policies = policies
        self._syslogs: dict[str, Syslog] = {}

    @property
    def warnings(self) -> list[str]:
        return [syslog.error for syslog in self._syslogs.values() if syslog.error]

    def record(self, kind: str, /, **fields: object) -> None:
        """Append a record, with secrets masked. If this raises, do not act."""
        session_id = fields.get("session_id")
        self.write(kind, fields, self._mask_of(session_id if isinstance(session_id, str) else None))

    def write(self, kind: str, fields: Mapping[str, object], mask: MaskText) -> None:
        """As `record`, with a given mask. Raises `AuditUnavailable`."""
        record = {
            f"{name}_" if name in _OF_THE_CHAIN else name: _bounded(value, mask)
            for name, value in fields.items()
            if value not in (None, "", (), [])
        }
        line = self.log.append({"kind": kind, **record})
        self._syslogs = {
            address: self._syslogs.get(address) or Syslog(self._bridge, address)
            for address in self._policies.syslog_addresses()
        }
        for syslog in self._syslogs.values():
            syslog.send(line)

    def note(self, kind: str, fields: Mapping[str, object], mask: MaskText | None = None) -> None:
        """Record what has already happened. A failure is logged and not raised."""
        try:
            self.write(kind, fields, mask or self._mask_of(None))
        except AuditUnavailable as error:
            self._bridge.log.error("audit record lost", kind=kind, error=str(error))


def _bounded(value: object, mask: MaskText, depth: int = 0) -> object:
    match value:
        case None | bool() | int():
            return value
        case float() if value - value == 0:  # else it is not finite, and not JSON
            return value
        case str() | Path() | float():
            return clipped(mask(str(value)), MAX_TEXT)
        case _ if depth >= _MAX_DEPTH:
            return "[nested too deeply]"
        case Mapping():
            pairs = list(value.items())[:MAX_ITEMS]
            return {mask(str(key)): _bounded(item, mask, depth + 1) for key, item in pairs}
        case list() | tuple():
            more = [f"[and {len(value) - MAX_ITEMS} more]"] if len(value) > MAX_ITEMS else []
            return [_bounded(item, mask, depth + 1) for item in value[:MAX_ITEMS]] + more
        case _:
            return _bounded(to_jsonable_python(value, fallback=str), mask, depth + 1)
