"""The `policy` service: the rules, for what a plugin does outside any call."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from runtime_bridge import Limits, Verdict, repository_root

from ..policy import admin_limits
from ..policy.patterns import split_host
from ..policy.store import PolicyStore
from ..policy.verdicts import host_ruling


class PolicyService:
    def __init__(
        self,
        store: PolicyStore,
        mask_of: Callable[[str | None], Callable[[str], str]],
        limits: Callable[..., Limits],
    ) -> None:
        self._store = store
        self._mask_of = mask_of
        self._limits = limits

    def admit_mcp_server(self, command_or_url: Sequence[str] | str) -> None:
        book = self._store.administrators()
        book.ensure_readable()
        admin_limits.admit_mcp_server(book, command_or_url)

    def admit_sandbox(self, backend: str | None) -> None:
        book = self._store.administrators()
        book.ensure_readable()
        admin_limits.admit_backend(book, backend)
        if backend is None:
            admin_limits.admit_unconfined(book)

    def host_verdict(self, host: str) -> Verdict | None:
        ruling = host_ruling(self._store.book(), *split_host(host))
        return Verdict(ruling.decision, ruling.reason) if ruling else None

    def limits(self, cwd: Path, temp_dir: Path, writable: Sequence[Path] = ()) -> Limits:
        book = self._store.book(repository_root(cwd))
        book.ensure_readable()
        return self._limits(book, cwd, "workspace-write", os.environ, temp_dir, writable)

    def mask(self, text: str, session_id: str | None = None) -> str:
        return self._mask_of(session_id)(text)
