"""The registry tables for what plugins register. The kernel adds services and listeners."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._kernel.registry import Table

if TYPE_CHECKING:
    from .hooks import Hook
    from .models import Provider
    from .routes import Route
    from .runtimes import DeclaredRuntime
    from .signature import Signature
    from .tools import Tool

METHODS: Table[Signature] = Table("method")
ROUTES: Table[Route] = Table("route")
TOOLS: Table[Tool] = Table("tool")
RUNTIMES: Table[DeclaredRuntime] = Table("runtime")
PROVIDERS: Table[Provider] = Table("provider")
HOOKS: Table[Hook] = Table("hook", exclusive=False)
