"""The public names, which `runtime_bridge` exports. Add a new one here."""

from ._api.bridge import RuntimeBridge, current_bridge
from ._api.database import open_database
from ._api.files import read_text, write_atomically
from ._api.guard import Audit, Network, Policy, Sandbox, SandboxStatus
from ._api.hooks import Check, hookimpl
from ._api.host_services import Credentials, Rpc
from ._api.internal_error import InternalError
from ._api.methods import Caller
from ._api.models import (
    FailureKind,
    ModelError,
    ModelInfo,
    ModelRequest,
    ModelResponse,
    ModelRoute,
    Models,
    OnDelta,
    Provider,
)
from ._api.proxies import proxy_for
from ._api.repository import repository_root
from ._api.runtimes import (
    Authorization,
    Runtime,
    ToolFinished,
    ToolStarted,
    Turn,
    TurnEvent,
    TurnInfo,
)
from ._api.surface import (
    Image,
    Message,
    Part,
    ProviderData,
    SurfaceItem,
    Text,
    ToolCall,
    ToolResult,
    ToolStatus,
)
from ._api.tools import (
    Action,
    ApprovalPolicy,
    Decision,
    Effects,
    Limits,
    SandboxMode,
    Tool,
    ToolContext,
    ToolOutput,
    ToolSpec,
    Verdict,
    tool_alias,
)
from ._api.turn_events import (
    ModelDelta,
    PlanStep,
    PlanUpdated,
    Progress,
    ReasoningDelta,
    Retrying,
    TextDelta,
    ToolDelta,
    Usage,
)
from ._kernel.listeners import Event
from ._kernel.resource import Handle, Problem
from ._process.launch import Confinement, Reach, Stdio, base_environment
from ._process.peer import PeerEnded, StdioPeer
from ._process.process import Process
from .protocol.errors import (
    Conflict,
    HostError,
    InvalidArguments,
    NotFound,
    ScopeClosed,
    SpawnError,
)

__all__ = [
    "Action",
    "ApprovalPolicy",
    "Audit",
    "Authorization",
    "Caller",
    "Check",
    "Confinement",
    "Conflict",
    "Credentials",
    "Decision",
    "Effects",
    "Event",
    "FailureKind",
    "Handle",
    "HostError",
    "Image",
    "InternalError",
    "InvalidArguments",
    "Limits",
    "Message",
    "ModelDelta",
    "ModelError",
    "ModelInfo",
    "ModelRequest",
    "ModelResponse",
    "ModelRoute",
    "Models",
    "Network",
    "NotFound",
    "OnDelta",
    "Part",
    "PeerEnded",
    "PlanStep",
    "PlanUpdated",
    "Policy",
    "Problem",
    "Process",
    "Progress",
    "Provider",
    "ProviderData",
    "Reach",
    "ReasoningDelta",
    "Retrying",
    "Rpc",
    "Runtime",
    "RuntimeBridge",
    "Sandbox",
    "SandboxMode",
    "SandboxStatus",
    "ScopeClosed",
    "SpawnError",
    "Stdio",
    "StdioPeer",
    "SurfaceItem",
    "Text",
    "TextDelta",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolDelta",
    "ToolFinished",
    "ToolOutput",
    "ToolResult",
    "ToolSpec",
    "ToolStarted",
    "ToolStatus",
    "Turn",
    "TurnEvent",
    "TurnInfo",
    "Usage",
    "Verdict",
    "base_environment",
    "current_bridge",
    "hookimpl",
    "open_database",
    "proxy_for",
    "read_text",
    "repository_root",
    "tool_alias",
    "write_atomically",
]
