"""A session's turns, as its log tells them."""

from dataclasses import dataclass
from datetime import datetime

from runtime_bridge import Event, RuntimeBridge

MAX_TURN_TEXT = 2_000


@dataclass(slots=True)
class PastTurn:
    """One turn in the log, whether or not it was rewound."""

    turn_id: str
    time: str
    last_time: str = ""
    text: str = ""
    acted: bool = False

    @property
    def started(self) -> float:
        return datetime.fromisoformat(self.time).timestamp()

    @property
    def ended(self) -> float:
        return datetime.fromisoformat(self.last_time).timestamp()


async def turns_in_log(bridge: RuntimeBridge, session_id: str) -> dict[str, PastTurn]:
    """Return every turn of a session, the oldest first."""
    turns: dict[str, PastTurn] = {}
    page: Event = {"more": True, "events": [{"seq": 0}]}
    while page["more"]:
        after = {"session_id": session_id, "after": page["events"][-1]["seq"]}
        page = await bridge.call("session.events", after)
        for event in filter(_is_of_a_turn, page["events"]):
            turn = turns.setdefault(event["turn_id"], PastTurn(event["turn_id"], event["time"]))
            turn.last_time = event["time"]
            match event:
                case {"type": "message", "role": "user", "text": str(text)} if not turn.text:
                    turn.text = text[:MAX_TURN_TEXT]
                case {"type": "tool.finished", "status": "completed"}:
                    turn.acted = True
    return turns


def _is_of_a_turn(event: Event) -> bool:
    """In a damaged log, any field may be missing or wrong."""
    try:
        datetime.fromisoformat(event["time"])
        return isinstance(event["turn_id"], str)
    except (KeyError, TypeError, ValueError):
        return False
