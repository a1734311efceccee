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
        for event in (event for event in page["events"] if event.get("turn_id")):
            turn = turns.setdefault(event["turn_id"], PastTurn(event["turn_id"], event["time"]))
            turn.last_time = event["time"]
            if event["type"] == "message" and event["role"] == "user" and not turn.text:
                turn.text = event["text"][:MAX_TURN_TEXT]
            elif event["type"] == "tool.finished" and event["status"] == "completed":
                turn.acted = True
    return turns
