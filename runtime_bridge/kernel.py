"""The private names that the Host imports. Plugins import only `runtime_bridge` itself."""

# ruff: noqa: F401
from ._api.commands import COMMAND_PREFIX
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
from ._api.loading import (
    Code,
    describe_failure,
    runs_unattended,
    set_up,
    settings_error,
    settings_schema,
)
from ._api.methods import call_method
from ._api.modules import Modules, python_files
from ._api.plugin_host import PluginHost
from ._api.runtimes import DeclaredRuntime
from ._api.signature import Params, Signature, explain
from ._api.tables import HOOKS, METHODS, PROVIDERS, ROUTES, RUNTIMES, TOOLS
from ._kernel.context import log_fields, running_as
from ._kernel.kernel import Kernel
from ._kernel.listeners import LISTENERS, Listener
from ._kernel.registry import Entry, Registry, Table
from ._kernel.resource import Resource, defining_site, describe
from ._kernel.scope import Scope
from ._kernel.services import SERVICES
from ._kernel.supervisor import DEADLINE
from ._kernel.tasks import Task
from ._process import _git_config as git_config
from ._process._confine import adopt_orphans
from ._strays import detect_strays
from ._strays.leftovers import Leftovers
from ._strays.system import kill_descendants
from ._worker.inside import DUMP_STACK, INTERRUPT, Assignment
from ._worker.outside import WorkerLink
from ._worker.template import WorkerStarter
