"""The `policy` service: the rules, for what a plugin does outside any call."""

from collections.abc import Callable, Sequence

from runtime_bridge import Verdict

from . import pins
from .rulings import host_ruling
from .store import PolicyStore


class PolicyService:
    def __init__(
        self, store: PolicyStore, mask_of: Callable[[str | None], Callable[[str], str]]
    ) -> None:
        self._store = store
        self._mask_of = mask_of

    def admit_mcp_server(self, command_or_url: Sequence[str] | str) -> None:
        book = self._store.administrators()
        book.ensure_readable()
        pins.admit_mcp_server(book, command_or_url)

    def host_verdict(self, host: str) -> Verdict | None:
        ruling = host_ruling(self._store.book(), host)
        return Verdict(ruling.decision, ruling.reason) if ruling else None

    def mask(self, text: str, session_id: str | None = None) -> str:
        return self._mask_of(session_id)(text)
