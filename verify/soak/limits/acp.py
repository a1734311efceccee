"""The limits on what an ACP harness sends and asks for."""

from ..rig import CappedDaemon
from .steps import MIB, Attempt, both_sides, failure


def doing(deed: str, seconds_to_start: int = 0, **settings: int) -> Attempt:
    """`deed` is one of the harness `sized`."""

    def attempt(daemon: CappedDaemon, size: int) -> object:
        entry = daemon.harness("sized", str(seconds_to_start)) | settings
        daemon.call("config.set", key="harnesses.sized", value=entry)
        turn = daemon.run(f"{deed} {size}", daemon.session(runtime="sized"))
        return failure(turn) or turn["text"].partition("Refused: ")[2]

    return attempt


TRIALS = {
    "a harness's JSON-RPC message, 64 MiB": both_sides(doing("line"), 64 * MIB, "64 MiB"),
    "a harness's answer, 16 Mi characters": both_sides(doing("message"), 16 * MIB, "16777216"),
    "a file that a harness reads, 16 MiB": both_sides(doing("read"), 16 * MIB, "16 MiB"),
    "a file that a harness writes, 16 MiB": both_sides(doing("write"), 16 * MIB, "16 MiB"),
    "a harness's terminals, 64": both_sides(doing("terminals"), 64, "64"),
    "the output of a harness's terminal, 1 MiB": both_sides(doing("output"), MIB, "1,048,576"),
    "a harness's open requests, 256": both_sides(doing("requests"), 256, "256"),
}
