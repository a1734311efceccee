"""sandbox-exec, on macOS. It has not been run there yet; a trial run decides whether it is used."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from runtime_bridge import SandboxStatus

from .backend import Command, PreparedCommand
from .paths import outermost, within, writable_ancestors
from .shared import SharedSandbox

_BASE = Path(__file__).with_name("seatbelt.sb")


class Seatbelt:
    """The back end for macOS, which runs commands under `sandbox-exec`."""

    status = SandboxStatus(
        "sandbox-exec",
        enforces_hosts=True,
        enforces_read_only=True,
        not_enforced=(
            "this back end has not been tested on macOS",
            "a descendant that calls setsid outlives its command",
            "memory and temp space are not limited",
        ),
    )

    async def prepare(
        self, command: Command, shared: SharedSandbox, lent: ExitStack
    ) -> PreparedCommand:
        """Build the command's profile, and the `sandbox-exec` command that applies it."""
        paths: list[str] = []

        def rule(action: str, match: str, targets: Iterable[str]) -> list[str]:
            """Paths go in as parameters, so that no name can change the profile."""
            first = len(paths)
            paths.extend(targets)
            names = (f'(param "P{number}")' for number in range(first, len(paths)))
            return [f"({action} {match.format(name)})" for name in names]

        writable, hidden, dotfiles = command.writable, command.hidden(), command.dotfiles
        read_only = outermost(command.limits.read_only)
        fixed = writable_ancestors([*read_only, *hidden], writable)
        # A later rule overrides an earlier one.
        rules = [
            _BASE.read_text(),
            *rule("allow file-write*", "(subpath {})", writable),
            *rule("allow network-bind", "(local unix-socket (subpath {}))", writable),
            *rule("allow network-outbound", "(remote unix-socket (subpath {}))", writable),
            *rule("deny file-write*", "(subpath {})", dotfiles),
            *rule(
                "allow file-write*", "(subpath {})", [p for p in writable if within(p, dotfiles)]
            ),
            *rule("deny file-write*", "(subpath {})", read_only),
            *rule("deny file-write-unlink", "(literal {})", fixed),
            *rule("deny file-read* file-write*", "(subpath {})", hidden),
            *rule("deny network-outbound", "(remote unix-socket (subpath {}))", hidden),
            *_network_rules(command),
        ]
        parameters = (f"-DP{number}={path}" for number, path in enumerate(paths))
        argv = "/usr/bin/sandbox-exec", "-p", "\n".join(rules), *parameters, "--", *command.argv
        return PreparedCommand(argv, command.env_in_view())


def _network_rules(command: Command) -> list[str]:
    if command.network:
        return [
            "(allow network-outbound (remote ip))",
            "(allow network-bind network-inbound (local ip))",
            '(allow network-outbound (literal "/private/var/run/mDNSResponder"))',
        ]
    if command.proxy_port:
        return [f'(allow network-outbound (remote tcp "localhost:{command.proxy_port}"))']
    return []
