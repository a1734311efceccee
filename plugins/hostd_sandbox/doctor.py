"""What `hostd doctor` says about the sandbox."""

from collections.abc import Iterator

from runtime_bridge import Check

from .choice import BackendChoice
from .landlock import Landlock
from .settings import Settings

_GET_BUBBLEWRAP = (
    "Install bubblewrap. Ubuntu 24.04 also needs an AppArmor profile that allows it `userns`,"
    " and a container must allow user namespaces."
)


def checks(choice: BackendChoice, settings: Settings) -> Iterator[Check]:
    """Yield the checks that describe the chosen back end and its gaps."""
    if not (backend := choice.backend):
        detail = f"None works, so every command asks to run unconfined: {choice.causes}."
        yield Check("sandbox", "error", detail, _GET_BUBBLEWRAP)
        return
    status = backend.status
    version = f" ABI {backend.abi}" if isinstance(backend, Landlock) else ""
    rejected = f" Not usable: {choice.causes}." if choice.rejected else ""
    yield Check("sandbox", "ok", f"{status.backend}{version} is in force.{rejected}")
    detail = f"Not enforced: {'; '.join(status.not_enforced)}."
    if status.backend == "bubblewrap":
        yield Check("sandbox limits", "ok", detail)
    else:
        fix = _GET_BUBBLEWRAP if "bubblewrap" in choice.rejected else None
        yield Check("sandbox limits", "warning", detail, fix)
    if status.backend != "sandbox-exec":
        yield Check(
            "sandbox resources",
            "ok",
            f"A command is killed past {settings.memory_mb:,} MiB of memory, or when its temp"
            f" folder holds over {settings.temp_mb:,} MiB or more than the disk has left. Both are"
            " measured ten times a second. CPU time and space in the workspace are not limited.",
        )
    if isinstance(backend, Landlock) and backend.abi == 1:
        detail = "Commands cannot move or link a file to another folder; some fall back to copying."
        yield Check("sandbox renames", "warning", detail, "Use Linux 5.19 or later.")
    if not status.enforces_hosts:
        yield Check(
            "sandbox network",
            "warning",
            "Connections cannot be brokered, so commands get no allowed hosts and no unix sockets,"
            " and you cannot reach their servers."
            " One that needs them asks to run outside.",
            "It takes Linux 5.14 and pidfd_getfd, which Docker allows with --cap-add SYS_PTRACE.",
        )
