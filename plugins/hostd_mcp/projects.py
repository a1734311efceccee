"""The servers in projects' own files. An entry is used only as it was when the user trusted it."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from runtime_bridge import HostError, read_text, repository_root, write_atomically

from .editable import registry_hosts
from .entry import ServerEntry
from .importing import servers_in

FILES = (".mcp.json", ".codex/config.toml")
FORMAT = 1


class Consent(BaseModel, frozen=True, defer_build=True):
    """The user's consent to one entry."""

    revision: str
    allowed_hosts: list[str] = []
    sandbox: bool = True


class _TrustFile(BaseModel, defer_build=True):
    format: int = FORMAT
    servers: dict[str, Consent] = {}


@dataclass(frozen=True, slots=True)
class ProjectServer:
    """An entry of a project's file, with the consent that was last given under its name."""

    name: str
    folder: Path
    file: Path
    entry: ServerEntry
    warnings: list[str]
    consent: Consent | None

    @property
    def key(self) -> str:
        """Its name among the servers of all projects."""
        return f"{self.name}@{self.folder}"

    @property
    def revision(self) -> str:
        return hashlib.sha256(json.dumps(self.entry.table(), sort_keys=True).encode()).hexdigest()

    @property
    def trusted(self) -> bool:
        return self.consent is not None and self.consent.revision == self.revision

    def running(self) -> ServerEntry:
        """The entry as it runs. It starts in a folder that agents write, so in the sandbox."""
        settings: dict[str, object] = {"project": str(self.folder)}
        consent = self.consent if self.consent and self.trusted else Consent(revision="")
        if self.entry.command and consent.sandbox:
            given = (*(self.entry.allowed_hosts or ()), *consent.allowed_hosts)
            settings["allowed_hosts"] = list(dict.fromkeys((*registry_hosts(self.entry), *given)))
        elif self.entry.command:
            settings |= {"allowed_hosts": None, "sandbox": False}
        return self.entry.model_copy(update=settings)


class ProjectFiles:
    """Reads projects' servers, and stores the user's consent where agents cannot write."""

    def __init__(self, data_dir: Path) -> None:
        self._data_dir = data_dir
        self._trusted: dict[Path, list[ProjectServer]] = {}

    @property
    def trusted(self) -> list[ProjectServer]:
        """The trusted servers of the folders that have been read."""
        return [server for servers in self._trusted.values() for server in servers]

    def read(self, cwd: Path) -> tuple[list[ProjectServer], list[str]]:
        """The servers from `cwd` up to its repository's root, and what could not be read."""
        servers: list[ProjectServer] = []
        problems: list[str] = []
        for folder in folders_of(cwd):
            found: dict[str, ProjectServer] = {}
            for name in FILES:
                for server in self._servers(folder, folder / name, problems):
                    found.setdefault(server.name, server)
            servers += found.values()
            self._trusted.pop(folder, None)
            if trusted := [server for server in found.values() if server.trusted]:
                self._trusted[folder] = trusted
        return servers, problems

    def store(self, server: ProjectServer, consent: Consent) -> None:
        """Record the user's consent to an entry."""
        stored = self._load(server.folder)
        stored.servers[server.name] = consent
        write_atomically(self._file(server.folder), stored.model_dump_json())

    def revoke(self, cwd: Path, name: str | None) -> None:
        """Withdraw the consent to one server of a project, or to all."""
        for folder in folders_of(cwd):
            if (stored := self._load(folder)).servers:
                stored.servers = {k: v for k, v in stored.servers.items() if name not in (None, k)}
                write_atomically(self._file(folder), stored.model_dump_json())

    def _servers(self, folder: Path, file: Path, problems: list[str]) -> Iterator[ProjectServer]:
        if not os.path.isfile(file):  # noqa: PTH113 (pathlib raises where it may not look)
            return
        try:
            found = servers_in(read_text(file), strict=file.suffix == ".json")
            consents = self._load(folder).servers
        except HostError as error:
            problems.append(f"{file}: {error}")
            return
        for each in found:
            if each.entry is None:
                problems.append(f"{file}: {each.name}: {each.error}")
            elif each.entry.enabled:
                entry = each.entry.model_copy(update={"project": None, "sandbox": True})
                consent = consents.get(each.name)
                yield ProjectServer(each.name, folder, file, entry, each.warnings, consent)

    def _load(self, folder: Path) -> _TrustFile:
        file = self._file(folder)
        try:
            if (stored := _TrustFile.model_validate_json(read_text(file) or "{}")).format == FORMAT:
                return stored
        except ValidationError:
            pass
        raise HostError(f"{file} is damaged, or from a newer hostd. Delete it to trust again.")

    def _file(self, folder: Path) -> Path:
        digest = hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]
        return self._data_dir / "projects" / f"{digest}.json"


def folders_of(cwd: Path) -> list[Path]:
    """`cwd` and the folders above it in its repository. The user's home is no project."""
    below = len(cwd.parts) - len(repository_root(cwd).parts)
    folders = [Path(*cwd.parts[: len(cwd.parts) - up]) for up in range(below + 1)]
    return [folder for folder in folders if folder != Path.home()]
