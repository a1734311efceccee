"""The RPC methods that show, change and try out the policy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, cast

from pydantic import Field

from runtime_bridge import (
    Action,
    Caller,
    Conflict,
    Effects,
    HostError,
    InvalidArguments,
    protocol,
    repository_root,
    write_atomically,
)
from runtime_bridge.kernel import MAX_TEXT_FILE

from ...audit.trail import AuditTrail
from ...gate.authorizer import Authorizer
from ...gate.call_environment import PolicyContext
from ...gate.known_secrets import KnownSecrets
from ...gate.network_needs import NetworkRules
from ...gate.request_trial import trial_verdict
from ...policy.layers import EffectivePolicy, Layer
from ...policy.patterns import canonical_host, path_of, split_host
from ...policy.requests import MAX_PATH
from ...policy.schema import PolicyFile
from ...policy.store import PROJECT_POLICY, PolicyStore, digest_of, parse, read_policy
from ...policy.verdicts import PolicyVerdict
from ...sessions.state import Settings
from ...turns.settings import SettingsResolver, working_folder
from .params import Name


@dataclass(eq=False)
class PolicyMethods:
    """Handles `policy.*`."""

    _store: PolicyStore
    _audit: AuditTrail
    _settings: SettingsResolver
    _authorizer: Authorizer
    _secrets: KnownSecrets

    def get(self, cwd: Name | None = None) -> protocol.PolicyOverview:
        """The user's file, and every layer in force; with `cwd`, that project's too."""
        project = _project(cwd) if cwd else None
        policy = self._store.effective(project)
        layers = [_described(layer) for layer in policy.layers if layer.document or layer.error]
        own: protocol.ProjectPolicy | None = None
        if project and (file := project / PROJECT_POLICY) != self._store.user_file:
            shown = _file(file)
            own = {**shown, "trusted": self._store.trusts(project)} if shown["text"] else None
        user = _file(self._store.user_file)
        return {**user, "error": policy.error, "layers": layers, "project": own}

    def set(
        self,
        caller: Caller,
        text: Annotated[str, Field(max_length=MAX_TEXT_FILE)],
        revision: Name | None = None,
    ) -> protocol.PolicyOverview:
        """Replace the user's policy.toml, if the text is valid and `revision` is still current."""
        file = self._store.user_file
        # A file that cannot be read is shown as empty. An edit of that must not replace it.
        if revision is not None and revision != digest_of(read_policy(file)):
            raise Conflict(f"{file} changed meanwhile. Read it again, and redo the edit.")
        if error := parse("user", file, text).error:
            raise HostError(error, kind="invalid_config")
        self._audit.record("setting", what="policy.set", by=caller.name, sha256=digest_of(text))
        write_atomically(file, text)
        return self.get()

    def trust(self, caller: Caller, cwd: Name, revision: Name | None) -> protocol.PolicyOverview:
        """Trust a project's policy file at the `revision` that was shown. Null takes that back."""
        project = _project(cwd)
        file, copy = project / PROJECT_POLICY, self._store.trusted_copy(project)
        text = read_policy(file) if revision else ""
        if revision and revision != digest_of(text):
            raise Conflict(f"{file} changed after it was shown. Look at it again.")
        if error := parse("project", file, text).error:
            raise HostError(error, kind="invalid_config")
        what = "project.trusted" if revision else "project.distrusted"
        self._audit.record("setting", what=what, project=project, by=caller.name, sha256=revision)
        if revision:
            write_atomically(copy, text)
        else:
            copy.unlink(missing_ok=True)
        return self.get(cwd)

    async def check(
        self,
        command: str | Annotated[list[str], Field(min_length=1)] | None = None,
        tool: Name | None = None,
        path: Name | None = None,
        host: Name | None = None,
        access: Literal["read", "write"] = "write",
        escalate: bool = False,
        cwd: Name | None = None,
        agent: Name | None = None,
        request: Annotated[str, Field(max_length=MAX_PATH)] | None = None,
        secret: Name | None = None,
    ) -> protocol.PolicyCheck:
        """What the gate would say to one command, tool, path, host or request, and by which rule.

        A `request` is written as `POST https://example.com/path`, and may carry a `secret`.
        """
        if sum(subject is not None for subject in (command, tool, path, host, request)) != 1:
            raise InvalidArguments("Give exactly one of command, tool, path, host and request.")
        if host and "/" in host:
            raise InvalidArguments("Give a host such as pypi.org, not a URL, or check a request.")
        if secret and not request:
            raise InvalidArguments("A secret is checked together with a request.")
        folder = working_folder(cwd) if cwd else Path("/")
        context = self._settings.policy_context(Settings(str(folder), agent))
        policy = self._authorizer.policy_for(context)
        if request is not None:
            verdict = await trial_verdict(policy, context, request, secret)
            return _checked(verdict, context)
        if command is not None:
            line = command if isinstance(command, str) else tuple(command)
            tool, effects = "shell", Effects("command", command=line, cwd=folder, escalate=escalate)
        elif path is not None and access == "write":
            tool, effects = "apply_patch", Effects("patch", writes=(path_of(folder, path),))
        elif path is not None:
            effects = Effects(reads=(path_of(folder, path),))
        elif host is not None:
            effects = Effects("external", hosts=(host,))
        else:  # a name with a dot is an MCP server's tool
            effects = Effects("external" if "." in (tool or "") else "internal")
        preset = context.agents[-1]
        if tool and preset and not preset.may_use(tool):
            return _checked(
                PolicyVerdict("deny", f"The agent {agent} lacks the tool {tool}."), context
            )
        action = Action(
            session_id="",
            call_id="check",
            tool=tool or "",
            arguments={},
            effects=effects,
            agent=agent,
        )
        _, verdict = await self._authorizer.evaluate(context, action, policy, self._secrets.mask())
        if host is not None and verdict.decision != "deny":
            verdict = _by_listed_hosts(host, context, policy) or verdict
        return _checked(verdict, context)


def _checked(verdict: PolicyVerdict, context: PolicyContext) -> protocol.PolicyCheck:
    return {
        "decision": verdict.decision,
        "reason": verdict.reason or "No rule applies, and the default is to allow it.",
        "rule": str(verdict.rule) if verdict.rule else None,
        "sandboxed": not verdict.unsandboxed and context.limits.mode != "danger-full-access",
    }


def _by_listed_hosts(
    address: str, context: PolicyContext, policy: EffectivePolicy
) -> PolicyVerdict | None:
    """The verdict on a command's connection, if config.toml has a list of hosts."""
    rules, (host, port) = NetworkRules.of(policy, context), split_host(address)
    if rules.other_hosts == "allow" or not (rules.listed_hosts or rules.other_hosts == "deny"):
        return None
    verdict = rules.on_host(canonical_host(host), port or 443)
    return context.unasked(verdict) or verdict


def _project(cwd: str) -> Path:
    return repository_root(working_folder(cwd))


def _file(path: Path) -> protocol.PolicyFile:
    try:
        text = read_policy(path)
    except HostError:  # its layer tells why
        text = ""
    return {"path": str(path), "text": text, "revision": digest_of(text)}


def _described(layer: Layer) -> protocol.PolicyLayer:
    document = layer.document or PolicyFile()
    rules = [cited.rule.model_dump(mode="json", exclude_defaults=True) for cited in layer.rules]
    return {
        "author": layer.author,
        "source": layer.source,
        "error": layer.error,
        "rules": cast("list[protocol.PolicyRule]", rules),
        "secrets": [
            {"name": secret.name, "hosts": list(secret.hosts), "header": secret.header}
            for secret in document.secrets
        ],
        "settings": document.model_dump(exclude={"rules", "secrets"}, exclude_defaults=True),
    }
