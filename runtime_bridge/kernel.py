"""The Host's way in. It is not public: plugins import `runtime_bridge` itself."""

from ._context import log_fields, running_as
from ._errors import describe
from ._files import (
    MAX_TEXT_FILE,
    Stamp,
    decode,
    ensure_format,
    invalid,
    parse_toml,
    stamp,
    storage_error,
    sync_folder,
)
from ._hooks import HOOK_SPECS, Hook, HookSpec, checked_hooks
from ._kernel import Kernel
from ._methods import call_method
from ._registry import Entry, Registry, Table
from ._resource import DEADLINE, Resource, defining_site
from ._runtimes import DeclaredRuntime
from ._scope import Scope
from ._signature import Params, Signature, explain
from ._spare_keeper import reusing_keepers
from ._stray_system import kill_descendants
from ._tables import HOOKS, METHODS, PROVIDERS, ROUTES, RUNTIMES, SERVICES, TOOLS
from ._tasks import resolved

__all__ = [
    "DEADLINE",
    "HOOKS",
    "HOOK_SPECS",
    "MAX_TEXT_FILE",
    "METHODS",
    "PROVIDERS",
    "ROUTES",
    "RUNTIMES",
    "SERVICES",
    "TOOLS",
    "DeclaredRuntime",
    "Entry",
    "Hook",
    "HookSpec",
    "Kernel",
    "Params",
    "Registry",
    "Resource",
    "Scope",
    "Signature",
    "Stamp",
    "Table",
    "call_method",
    "checked_hooks",
    "decode",
    "defining_site",
    "describe",
    "ensure_format",
    "explain",
    "invalid",
    "kill_descendants",
    "log_fields",
    "parse_toml",
    "resolved",
    "reusing_keepers",
    "running_as",
    "stamp",
    "storage_error",
    "sync_folder",
]
