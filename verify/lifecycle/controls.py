"""Shows that the scenarios can fail: each fault must break the one claim that is about it."""

from ..kit import Check, Daemon, Failed
from . import scenarios

FAULTS = {
    "descriptor": "no more descriptors",
    "thread": "no more threads",
    "child": "no more descendants",
    "memory": "RSS grew",
    "timer": "the census is as before",
    "failed call": "no call failed",
    "going backwards": "go backwards",
    "stale route": "every turn takes the new route",
}


def is_caught(check: Check, daemon: Daemon, fault: str) -> None:
    plugin = "router" if fault == "stale route" else "counter"
    daemon.call("config.set", key=f"plugins.{plugin}.fault", value=fault)
    broken = ""
    try:
        if plugin == "router":
            scenarios.late_writes(Check(fault), daemon, cycles=1)
        else:
            scenarios.reloads_under_traffic(Check(fault), daemon, 15, clients=2, settle=0.2)
    except Failed as failure:
        broken = str(failure)
    check.expect(FAULTS[fault] in broken, f"the claim {FAULTS[fault]!r} broke", broken)
