"""The private names that the Host imports. Plugins import only `runtime_bridge` itself."""

from ._api.files import (
    MAX_TEXT_FILE,
    Stamp,
    ensure_format,
    invalid,
    parse_toml,
    stamp,
    storage_error,
    sync_folder,
)
from ._api.hooks import HOOK_SPECS, Hook, HookSpec, checked_hooks
from ._api.methods import call_method
from ._api.plugin_host import PluginHost
from ._api.runtimes import DeclaredRuntime
from ._api.signature import Params, Signature, explain
from ._api.tables import HOOKS, METHODS, PROVIDERS, ROUTES, RUNTIMES, TOOLS
from ._kernel.context import log_fields, running_as
from ._kernel.kernel import Kernel
from ._kernel.registry import Entry, Registry, Table
from ._kernel.resource import Resource, defining_site, describe
from ._kernel.scope import Scope
from ._kernel.services import SERVICES
from ._kernel.supervisor import DEADLINE
from ._kernel.tasks import maybe_await
from ._process.spare_keeper import reusing_keepers
from ._strays import detect_strays
from ._strays.system import kill_descendants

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
    "PluginHost",
    "Registry",
    "Resource",
    "Scope",
    "Signature",
    "Stamp",
    "Table",
    "call_method",
    "checked_hooks",
    "defining_site",
    "describe",
    "detect_strays",
    "ensure_format",
    "explain",
    "invalid",
    "kill_descendants",
    "log_fields",
    "maybe_await",
    "parse_toml",
    "reusing_keepers",
    "running_as",
    "stamp",
    "storage_error",
    "sync_folder",
]
