"""The policy files. They are looked at for each action, so an edit counts from the next one."""

import errno
import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from runtime_bridge import HostError, read_text, write_atomically
from runtime_bridge.kernel import Stamp, ensure_format, invalid, parse_toml, stamp

from ..config.preset import Preset
from ..home import Home
from ..paths import exists, joined
from .layers import Author, EffectivePolicy, Layer
from .schema import Rule

FORMAT = 1
SYSTEM_POLICY = Path("/etc/hostd/policy.toml")
PROJECT_POLICY = ".hostd/policy.toml"
ANSWERS = "answers.toml"


class PolicyStore:
    """Reads and caches the policy files, combines them, and saves answers to them."""

    def __init__(self, home: Home, on_change: Callable[[Mapping[str, object]], None]) -> None:
        """`on_change` is called once for each version of the administrator's and user's files."""
        self.user_file = home.policy
        self._on_change = on_change
        self._home = home
        self._sessions = home.sessions
        named = os.environ.get("HOSTD_SYSTEM_POLICY")
        self._named = Path(named).expanduser().absolute() if named else None
        self.system_files = [SYSTEM_POLICY, *filter(None, [self._named])]
        self._cached = lru_cache(maxsize=256)(self._read)
        self._combined = lru_cache(maxsize=64)(EffectivePolicy)
        self._from_outside = lru_cache(maxsize=256)(_from_outside)
        self._latest: EffectivePolicy | None = None
        self._agents: dict[str, tuple[Preset, Layer]] = {}
        self._digests: dict[Path, str] = {}

    @property
    def warnings(self) -> list[str]:
        return list(filter(None, [self.effective().refusal]))

    def administrators(self) -> EffectivePolicy:
        """The administrator's layers alone."""
        return EffectivePolicy(
            tuple(self._layer("administrator", file) for file in self.system_files)
        )

    def effective(
        self,
        project: Path | None = None,
        agents: Sequence[Preset | None] = (),
        session_id: str | None = None,
        *,
        configured: Sequence[Mapping[str, object]] = (),
    ) -> EffectivePolicy:
        """All layers in force. `agents` go from the root session down; only the first may allow.

        `configured` are the `rules` of config.toml, as the session's profile leaves them.
        """
        layers = [*self.administrators().layers, self._layer("user", self.user_file)]
        if configured:
            layers.append(_configured_layer(json.dumps(configured, default=str)))
        for depth, agent in enumerate(agents):
            if agent and agent not in agents[:depth]:
                layer = self._agent_layer(agent)
                layers.append(layer.only_tightening if depth else layer)
        if project:
            layers += self._project_layers(project)
            for outer in (marker.parent for marker in _markers_above(project) if exists(marker)):
                layers += (self._from_outside(each, outer) for each in self._project_layers(outer))
        if session_id:
            layers.append(self._layer("session", self._answers(session_id)))
        self._latest = self._combined(tuple(layers), project)
        return self._latest

    def syslog_addresses(self) -> list[str]:
        """As last read, so that the record of a change still goes where the old file said."""
        return (self._latest or self.effective()).syslog_addresses

    def save(self, rules: Sequence[Rule], session_id: str | None) -> None:
        """Save answers as rules: to a session's own, or else to the user's file, after its text."""
        file = self._answers(session_id) if session_id else self.user_file
        parse_toml(text := read_text(file), file)
        write_atomically(file, _with_rules(text, rules))

    def trusted_copy(self, project: Path) -> Path:
        """Holds the text that the user was shown, and trusted."""
        return project_file(self._home, project, "trusted.toml")

    def trusts(self, project: Path) -> bool:
        current, trusted = self._current_and_trusted(project)
        return current.error is None and current.document == trusted.document

    def _answers(self, session_id: str) -> Path:
        return joined(self._sessions, f"{session_id}/{ANSWERS}")

    def _current_and_trusted(self, project: Path) -> list[Layer]:
        files = joined(project, PROJECT_POLICY), self.trusted_copy(project)
        return [self._layer("project", file) for file in files]

    def _project_layers(self, project: Path) -> list[Layer]:
        if joined(project, PROJECT_POLICY) == self.user_file:
            return []
        current, trusted = self._current_and_trusted(project)
        if current.document == trusted.document:
            return [current]
        # The agent can write the file, so an edit must not shed what was trusted to restrain it.
        return [current.only_tightening, trusted.only_tightening]

    def _agent_layer(self, agent: Preset) -> Layer:
        known = self._agents.get(agent.name)
        if known is None or known[0] is not agent:
            known = agent, Layer.parse("agent", f"the agent {agent.name}", agent.policy)
            self._agents[agent.name] = known
        return known[1]

    def _layer(self, author: Author, file: Path) -> Layer:
        listed = _is_listed(file)
        try:
            layer, digest = self._cached(author, file, stamp(file) if listed else None, listed)
        except HostError as error:  # not cached: the cause may pass, as a lack of descriptors does
            layer, digest = Layer(author, str(file), error=str(error)), "unreadable"
        if author in ("administrator", "user") and self._digests.get(file, "") != digest:
            self._digests[file] = digest
            self._on_change({"file": file, "sha256": digest, "error": layer.error})
        return layer

    def _read(self, author: Author, file: Path, version: Stamp, listed: bool) -> tuple[Layer, str]:
        if not version and (listed or file == self._named):
            raise invalid(file, "it should hold a policy, but cannot be found or reached")
        text = read_policy(file)
        return parse(author, file, text), digest_of(text) if text else ""


def _from_outside(layer: Layer, project: Path) -> Layer:
    """A project's restrictions, for a repository inside it that its agent may have made."""
    return layer.only_tightening.rooted_at(project)


@lru_cache(maxsize=64)
def _markers_above(project: Path) -> tuple[Path, ...]:
    """Where a repository that contains the project would have its `.git`."""
    return tuple(folder / ".git" for folder in project.parents)


def _is_listed(file: Path) -> bool:
    """A file that cannot even be looked for counts as there, and so as unreadable."""
    try:
        os.lstat(file)
    except OSError as error:
        return error.errno not in (errno.ENOENT, errno.ENOTDIR)
    return True


def project_file(home: Home, project: Path, name: str) -> Path:
    """What is kept about a project, where its agent cannot write."""
    digest = hashlib.sha256(os.fsencode(project)).hexdigest()[:32]
    return joined(home.path, f"projects/{digest}/{name}")


def parse(author: Author, file: Path, text: str) -> Layer:
    try:
        tables = parse_toml(text, file)
        ensure_format(file, tables.pop("format", None), FORMAT)
        return Layer.parse(author, str(file), tables)
    except HostError as error:
        return Layer(author, str(file), error=str(error))


def agent_policy_error(agent: Preset, file: Path) -> str | None:
    """What is wrong with the rules and budget in an agent's file, if anything."""
    return Layer.parse("agent", str(file), agent.policy).error


def read_policy(file: Path) -> str:
    if os.path.isfile(file.parent):  # noqa: PTH113 (pathlib raises where it may not look)
        return ""
    if os.path.exists(file) and not os.path.isfile(file):  # noqa: PTH110, PTH113
        raise invalid(file, "it is not a regular file")  # reading a pipe would never end
    return read_text(file)


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _with_rules(text: str, rules: Sequence[Rule]) -> str:
    import tomlkit
    from tomlkit.items import AoT

    document = tomlkit.parse(text.replace("\r\n", "\n"))
    for rule in rules:
        entry = rule.model_dump(mode="json", exclude_defaults=True)
        present = document.setdefault("rules", tomlkit.aot())
        if entry not in present.unwrap():
            present.append(entry)
            if isinstance(present, AoT) and (text or len(present) > 1):
                present[-1].trivia.indent = "\n"
    edited = tomlkit.dumps(document)
    return edited.replace("\n", "\r\n") if "\r\n" in text else edited


@lru_cache(maxsize=64)
def _configured_layer(rules: str) -> Layer:
    return Layer.parse("user", "config.toml", {"rules": json.loads(rules)}).only_tightening
