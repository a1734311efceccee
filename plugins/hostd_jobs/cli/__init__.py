"""Run agents unattended: batches of jobs, and schedules.

examples:
  hostd jobs submit tasks.jsonl --wait     each line: {"task": "...", "cwd": "..."}
  hostd jobs list
  hostd jobs show 3f9c01ab7e-1
  hostd jobs schedule nightly "0 3 * * *" "Look at the failed builds" --time-zone Europe/Berlin
"""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

from hostd.client import ClientError, RpcError, SyncClient, UsageError, connect, read_schema
from hostd.client.terminal import to_json, warn
from runtime_bridge import ApprovalPolicy, InvalidArguments, SandboxMode
from runtime_bridge.protocol import JobState

from ..files import MAX_BYTES, JobReader
from ..spec import MAX_BATCH, JobSpec
from . import display

NOT_LOADED = "The jobs plugin is not active. See `hostd plugin list`."

_READER = JobReader(".", read_schema)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(act=_list, batch=None, status=None, limit=100, json=False)
    actions = parser.add_subparsers(metavar="ACTION")

    def action(name: str, act: Callable[..., object], does: str, *given: str) -> Callable[..., Any]:
        sub = actions.add_parser(name, help=does, description=does)
        sub.set_defaults(act=act, name_of_action=name)
        sub.add_argument("--json", action="store_true", help="print JSON")
        for argument in given:
            sub.add_argument(argument, metavar=argument.upper())
        return sub.add_argument

    add = action("submit", _submit, "queue the jobs in a file of JSON lines or CSV, or -", "file")
    add("--wait", action="store_true", help="show progress; exit 1 unless all complete")
    add("--worktree", action="store_true", help="give each job a fresh git worktree")
    add = action("list", _list, "list jobs, the newest first")
    add("batch", nargs="?", metavar="BATCH", help="or a schedule's name")
    add("--status", choices=get_args(JobState))
    add("-n", "--limit", type=int, default=100, metavar="N", help="at most N (default: 100)")
    action("show", _show, "a job's status, answer, diff, usage and session", "job")
    action("cancel", _cancel, "end a job, or all of a batch or a schedule", "job")
    add = action("retry", _retry, "queue a job again as a new one, or a batch's failed jobs", "job")
    add("-C", "--cwd", metavar="DIR", help="work in DIR this time")
    for name in ("approve", "deny"):
        add = action(name, _respond, f"{name} a job's request", "job", "approval")
        add("--reason", help="an explanation for the agent")
    add = action("schedule", _schedule, "submit a task at set times", "name", "cron", "task")
    add("--replace", action="store_true", help="replace the schedule of that name")
    add("--time-zone", help="as in Europe/Berlin; by default this machine's")
    add(
        "--overlap", choices=("skip", "allow"), default="skip", help="if the last run has not ended"
    )
    add("--catch-up", type=int, default=3_600, metavar="SECONDS", help="how late a run may start")
    add("--idempotent", action="store_true", help="it may run again after an interruption")
    add("-C", "--cwd", metavar="DIR", help="work in DIR, not in this folder")
    add("--repo", metavar="URL", help="work in a fresh checkout of it")
    add("--worktree", action="store_true", help="work in a fresh git worktree of that folder")
    add("--ref", help="the branch, tag or commit of that checkout")
    add("--agent", metavar="NAME", help="a named preset")
    add("--runtime", metavar="NAME", help="what runs the turn, such as native")
    add("-m", "--model", metavar="NAME", help="the model, in place of the configured one")
    for flags, field, values in (
        (("-a", "--approval"), "approval_policy", get_args(ApprovalPolicy)),
        (("-s", "--sandbox"), "sandbox_mode", get_args(SandboxMode)),
    ):
        metavar = field.partition("_")[2].upper()
        add(*flags, dest=field, choices=values, metavar=metavar, help=", ".join(values))
    add("--output-schema", metavar="FILE", help="a JSON Schema that the answer must fit")
    add("--approvals", choices=("wait", "deny"), help="if it has to ask (default: wait)")
    action("schedules", _schedules, "list the schedules")
    action("unschedule", _unschedule, "remove a schedule", "name")


def run(args: argparse.Namespace) -> int:
    with connect() as client:
        try:
            return int(args.act(client, args) or 0)
        except InvalidArguments as error:
            raise UsageError(str(error)) from None


def _submit(client: SyncClient, args: argparse.Namespace) -> int:
    try:
        with sys.stdin.buffer if args.file == "-" else Path(args.file).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {args.file}: {error.strerror}.") from None
    jobs = _READER.read(data, args.file)
    if args.worktree:
        jobs = [job if "repo" in job else job | {"worktree": True} for job in jobs]
    queued = client.call("jobs.submit", {"jobs": jobs, "env": _environment()})
    batch = {"batch": queued["batch"], "limit": len(jobs)}
    warn(f"Queued {len(jobs)}. Follow them with: hostd jobs list {queued['batch']}")
    if not args.wait:
        print(to_json(queued) if args.json else "\n".join(queued["job_ids"]))
        return 0
    ended = display.follow(lambda: _list_through_restarts(batch), len(jobs))
    if args.json:
        with SyncClient(reconnect=False) as client:
            for job in ended:
                print(to_json(client.call("jobs.show", {"job_id": job["job_id"]})))
    else:
        display.list_jobs(ended)
    return int(any(job["status"] != "completed" for job in ended))


def _list_through_restarts(batch: dict[str, Any]) -> list[display.Job]:
    """List the batch, tolerating a restart of the Host or of Temporal, as the jobs do."""
    try:
        with SyncClient(reconnect=False) as client:
            return list(client.call("jobs.list", batch)["jobs"])
    except ClientError as error:
        if isinstance(error, RpcError) and error.kind == "method_not_found":
            raise
        warn(f"{error} Still waiting.")
        return []


def _list(client: SyncClient, args: argparse.Namespace) -> None:
    jobs = client.call(
        "jobs.list", {"batch": args.batch, "status": args.status, "limit": args.limit}
    )
    _print(args, jobs["jobs"], display.list_jobs)
    if jobs["waiting"]:
        warn(f"The queue waits. {jobs['waiting']}")


def _show(client: SyncClient, args: argparse.Namespace) -> None:
    if batch := _batch(client, args.job):
        _print(args, batch, display.list_jobs)
    else:
        _print(args, client.call("jobs.show", {"job_id": args.job}), display.show)


def _cancel(client: SyncClient, args: argparse.Namespace) -> None:
    if _batch(client, args.job, 1):
        count = client.call("jobs.cancel_batch", {"batch": args.job})["cancelled"]
    else:
        count = int(client.call("jobs.cancel", {"job_id": args.job})["cancelled"])
    said = f"Cancelled {count}." if count else "Nothing to cancel: it has ended."
    _print(args, {"cancelled": count}, lambda _: print(said))


def _retry(client: SyncClient, args: argparse.Namespace) -> None:
    changes = {"env": _environment(), "cwd": args.cwd and os.path.realpath(args.cwd)}
    if _batch(client, args.job, 1):
        ids = client.call("jobs.retry_batch", {"batch": args.job, **changes})["job_ids"]
    else:
        ids = [client.call("jobs.retry", {"job_id": args.job, **changes})["job_id"]]
    if not ids:
        warn("No failed job is left to retry. Name a job to retry it anyway.")
    for job_id in ids:
        _print(args, {"job_id": job_id}, lambda new: print(new["job_id"]))


def _environment() -> dict[str, str]:
    """Without this shell's temp folder, which a job may outlive."""
    return {name: value for name, value in os.environ.items() if name != "TMPDIR"}


def _batch(client: SyncClient, name: str, limit: int = MAX_BATCH) -> list[display.Job]:
    """The jobs of a batch or a schedule, if that is what `name` is."""
    return list(client.call("jobs.list", {"batch": name, "limit": limit})["jobs"])


def _respond(client: SyncClient, args: argparse.Namespace) -> None:
    decision = "allow" if args.name_of_action == "approve" else "deny"
    answer = {"approval_id": args.approval, "decision": decision, "reason": args.reason}
    answered = client.call("jobs.respond", {"job_id": args.job, **answer})
    _print(args, answered, lambda _: print("Answered."))


def _schedule(client: SyncClient, args: argparse.Namespace) -> None:
    job = {
        name: value for name in JobSpec.model_fields if (value := getattr(args, name)) is not None
    }
    schedule = {
        "name": args.name,
        "cron": args.cron,
        "job": _READER.checked(job, "The job"),
        "time_zone": args.time_zone or _own_time_zone(),
        "overlap": args.overlap,
        "catch_up_seconds": args.catch_up,
    }
    added = client.call(
        "schedule.update" if args.replace else "schedule.add", {"schedule": schedule}
    )
    _print(args, added, lambda _: display.list_schedules([added]))


def _schedules(client: SyncClient, args: argparse.Namespace) -> None:
    _print(args, client.call("schedule.list")["schedules"], display.list_schedules)


def _unschedule(client: SyncClient, args: argparse.Namespace) -> None:
    _print(args, client.call("schedule.remove", {"name": args.name}), lambda _: print("Removed."))


def _print(args: argparse.Namespace, result: Any, for_people: Callable[[Any], None]) -> None:
    if args.json:
        print(to_json(result))
    else:
        for_people(result)


def _own_time_zone() -> str:
    zone = os.environ.get("TZ", "").lstrip(":") or os.path.realpath("/etc/localtime")
    return zone.partition("zoneinfo/")[2] or ("UTC" if zone.startswith("/") else zone)
