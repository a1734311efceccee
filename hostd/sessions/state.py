"""What the Host needs to know of a session besides its surface, as a fold over the log."""

from collections import Counter
from dataclasses import dataclass, field, fields, replace
from operator import index
from typing import Any, Literal, cast, get_args

from runtime_bridge import ApprovalPolicy, Event, SandboxMode, protocol

from .destination import Destination, Destinations
from .proposals import proposes_a_plan

ApprovalMode = Literal["wait", "deny"]
"""Whether a call that needs an approval waits for one, or is denied at once."""

Mode = Literal["plan", "review"]
"""The modes in which a session may change nothing."""

DAMAGE = (KeyError, TypeError, ValueError, AttributeError)
"""What a fold raises for an event of the wrong shape."""

_MAX_TITLE = 80
_SUMMED = ("input_tokens", "output_tokens", "cached_tokens")


@dataclass(frozen=True, slots=True)
class Settings:
    """What was chosen for one session. None leaves it to the agent, and then the configuration."""

    cwd: str = ""
    agent: str | None = None
    runtime: str | None = None
    model: str | None = None
    approval_policy: ApprovalPolicy | None = None
    sandbox_mode: SandboxMode | None = None
    approvals: ApprovalMode = "wait"
    parent: str | None = None
    """The session whose turn started this one as a sub-agent."""
    origin: str | None = None
    """Where a session came from, if no client began it here: an import or a job, say."""
    instructions: str | None = None
    config: dict[str, Any] | None = None
    """Dotted keys of config.toml, with their values for this session."""
    writable_roots: list[str] | None = None
    """More folders that it may write. A sub-agent has those of its root session."""
    mode: Mode | None = None


_SETTINGS = [setting.name for setting in fields(Settings)]
_CHOICES = {
    "approval_policy": get_args(ApprovalPolicy),
    "sandbox_mode": get_args(SandboxMode),
    "mode": get_args(Mode),
}
_IDS = ("turn_id", "call_id", "approval_id", "forked_from")
_TEXTS = frozenset({*_SETTINGS, *_IDS, "title", "time"}) - {"config", "writable_roots"}


@dataclass(slots=True)
class State:
    """A session's settings, title, plan and open work, folded from its events."""

    settings: Settings = field(default_factory=Settings)
    title: str = ""
    created: str | None = None
    forked_from: str | None = None
    first_date: str | None = None
    """The local date of the first turn that noted one."""
    git: dict[str, str | None] = field(default_factory=dict)
    """The `cwd`, `branch` and `status` of the last `git.noted`."""
    plan: list[protocol.PlanStep] = field(default_factory=list)
    usage: Counter[str] = field(default_factory=Counter)
    """The tokens and the known cost of all ended turns, also rewound ones, and of compactions."""
    window_used: int = 0
    """The tokens of the last model request, or 0 if the surface was replaced since."""
    turns: dict[str, None] = field(default_factory=dict)
    """The turns that count, in order: all but those that were rewound."""
    endings: dict[str, int] = field(default_factory=dict)
    """The `seq` of each turn's `turn.finished`, rewound turns included."""
    steered: dict[str, str] = field(default_factory=dict)
    """The turn of each logged message that has a `message_id`."""
    history: Destinations | None = None
    """Where the conversation has gone. None until a turn has sent it anywhere."""
    open_turn: str | None = None
    open_calls: dict[str, Event] = field(default_factory=dict)
    open_approvals: dict[str, Event] = field(default_factory=dict)
    open_questions: dict[str, Event] = field(default_factory=dict)
    unreported_calls: set[tuple[str | None, str]] = field(default_factory=set)
    """The turn and call id of each outside call that no message on the surface reports."""
    _planning: bool = False
    _planned: str | None = None
    _proposes: bool = False
    _unlogged: bool = False
    """The last turn is one of 0.1.0, which names its provider only in signed reasoning."""

    @property
    def planned(self) -> str | None:
        """The last turn, if it completed in plan mode, and the session is still in that mode."""
        waits = self.settings.mode == "plan" and self._planned in self.turns
        return self._planned if waits else None

    @property
    def proposal(self) -> str | None:
        """That turn, if its answer reads like a plan, so that a client should offer it."""
        return self.planned if self._proposes else None

    def apply(self, event: Event) -> None:
        """Raises one of `DAMAGE` for a damaged event."""
        for name in _TEXTS.intersection(event):
            if not isinstance(event[name], str | None):
                raise TypeError(f"{name} is not text")
        self._track_destination(event)
        self._track_circumstances(event)
        self._track_proposal(event)
        if "message_id" in event:
            self.steered[event["message_id"]] = event["turn_id"]
        match event["type"]:
            case "session.created" | "session.updated":
                self.settings = replace(self.settings, **_chosen_in(event))
                self.created = self.created or event.get("time")
                self.forked_from = event.get("forked_from") or self.forked_from
                self.title = event.get("title") or self.title
            case "turn.started":
                self.open_turn = event["turn_id"]
                self.turns[event["turn_id"]] = None
                self.title = self.title or event.get("title", "")
                if not self.settings.cwd:  # the first line is damaged
                    self.settings = replace(self.settings, cwd=event["cwd"])
            case "turn.finished":
                self.open_turn = None
                self.endings[event["turn_id"]] = event["seq"]
                self.window_used = index(event.get("window_used", 0))
                self.usage.update(counted(event.get("usage") or {}, event.get("total_cost")))
            case "message" if not self.title and event["role"] == "user" and "source" not in event:
                self.title = title_of(event["text"])
            case "plan.updated":
                steps = [{"step": s["step"], "status": str(s["status"])} for s in event["plan"]]
                self.plan = cast("list[protocol.PlanStep]", steps)
            case "surface.replaced" if event.get("reason") != "observation":
                self.window_used = 0
                self.usage.update(counted(event["usage"]) if "usage" in event else ())
                switched = dict.fromkeys(event.get("turns", ()))
                either = self.turns | switched
                self.turns = {t: None for t in either if (t in self.turns) != (t in switched)}
            case _:
                self._track_open(event)

    def _track_proposal(self, event: Event) -> None:
        if event["type"] == "turn.started":
            self._planning, self._planned = event.get("mode") == "plan", None
        elif event["type"] == "turn.finished" and self._planning and event["status"] == "completed":
            self._planned, self._proposes = event["turn_id"], proposes_a_plan(event["text"])

    def _track_circumstances(self, event: Event) -> None:
        if event["type"] == "turn.started":
            self.first_date = self.first_date or event.get("date")
        elif event["type"] == "git.noted":
            self.git = {name: event[name] for name in ("cwd", "branch", "status")}

    def _track_destination(self, event: Event) -> None:
        last = self.history.destination if self.history else None
        match event:
            case {"type": "turn.started", "route": route}:
                self._unlogged = False
                if route:
                    known = Destination(route["provider"], route["model"], route.get("moved_to"))
                    self.history = Destinations(known, event.get("model"))
            case {"type": "turn.started"} if event.get("runtime") != "import":
                self._unlogged = True
                self.history = Destinations(last, event.get("model"))
            case {"provider_data": {"origin": str(origin)}} if self._unlogged and self.history:
                named = self.history.named_model
                match origin.split(":", 2):
                    case [_, "local", _]:  # the origin has a file's stem, which names no model
                        self.history = Destinations(Destination("local", named or ""), named)
                    case [_, provider, model]:
                        self.history = Destinations(Destination(provider, model), named)
            case {"type": "session.updated", "model": None} if last:
                if (self.settings.model or "").startswith(f"{last.provider}:"):
                    self.history = None  # the user chose the default in place of this provider

    def _track_open(self, event: Event) -> None:
        match event["type"]:
            case "tool.started":
                self.open_calls[event["call_id"]] = event
                if event.get("observed"):
                    self.unreported_calls.add((event["turn_id"], event["call_id"]))
            case "message" | "surface.replaced" if "call_id" in event:
                self.unreported_calls.discard((event["turn_id"], event["call_id"]))
            case "tool.finished":
                self.open_calls.pop(event["call_id"], None)
            case "approval.requested":
                self.open_approvals[event["approval_id"]] = event
            case "approval.resolved":
                self.open_approvals.pop(event["approval_id"], None)
            case "question.asked":
                self.open_questions[event["question_id"]] = event | {"call_id": event["call_id"]}
            case "question.answered":
                self.open_questions.pop(event["question_id"], None)


def counted(usage: dict[str, Any], total_cost: float | None = None) -> dict[str, Any]:
    """What a usage adds to a session's. `total_cost` includes that of sub-agents."""
    tokens = {name: index(usage.get(name) or 0) for name in _SUMMED}
    cost = total_cost or usage.get("cost")
    return tokens if cost is None else tokens | {"cost": cost}


def title_of(text: str) -> str:
    words = " ".join(text.lstrip()[: 4 * _MAX_TITLE].partition("\n")[0].split())
    return words if len(words) <= _MAX_TITLE else words[: _MAX_TITLE - 1] + "…"


def _chosen_in(event: Event) -> dict[str, Any]:
    """The settings that an event gives. Raises one of `DAMAGE` for a wrong one."""
    chosen = {name: event[name] for name in _SETTINGS if name in event}
    if any(chosen.get(name) not in (None, *of) for name, of in _CHOICES.items()):
        raise ValueError("a setting has an unknown value")
    if not isinstance(chosen.get("config"), dict | None):
        raise TypeError("config is not a table")
    if not all(root.startswith("/") for root in chosen.get("writable_roots") or ()):
        raise ValueError("a writable root is not an absolute path")
    return chosen
