"""The secrets that a session's commands may use without holding them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

from ..config.credentials import CredentialStore
from ..policy.layers import EffectivePolicy
from ..policy.requests import secret_verdict
from ..sessions.session import Session
from .call_environment import CallEnvironment
from .known_secrets import secrets_in
from .stand_ins import Login, Secret, stand_in_for


@dataclass(slots=True)
class Provision:
    """Secrets, with the variables and files through which a command finds their stand-ins."""

    secrets: list[Secret] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    files: dict[Path, str] = field(default_factory=dict)


class StandIns:
    """One session's stand-ins. They last as long as the session stays in memory."""

    def __init__(self) -> None:
        self.lent: dict[str, Secret] = {}
        self._made: dict[tuple[str, str], str] = {}

    def of(self, name: str, value: str = "") -> str:
        """The stand-in for a value. Without one, for a secret that is fetched at its use."""
        if (name, value) not in self._made:
            self._made[name, value] = stand_in_for(value)
        return self._made[name, value]


class SessionSecrets:
    """Knows which secrets each session has a stand-in for, and their real values."""

    def __init__(self, credentials: CredentialStore) -> None:
        self._credentials = credentials
        self._sessions: WeakKeyDictionary[Session, StandIns] = WeakKeyDictionary()

    def stand_ins(self, session: Session) -> StandIns:
        if session not in self._sessions:
            self._sessions[session] = StandIns()
        return self._sessions[session]

    def lend(
        self,
        session: Session,
        name: str,
        value: str,
        hosts: Sequence[str],
        header: str | None = None,
    ) -> str:
        """Bind a secret to hosts for one session, and return its stand-in, for the caller to place.

        Lending the same value again gives the same stand-in.
        """
        own, login = self.stand_ins(session), Login(value)
        secret = Secret(name, own.of(name, value), tuple(hosts), login, header=header)
        own.lent[secret.stand_in] = secret
        hide(session, name, login)
        return secret.stand_in

    def provision(self, env: CallEnvironment, policy: EffectivePolicy) -> Provision:
        """The secrets that were lent to a session, and those that the policy binds to hosts."""
        given = Provision(list(self.stand_ins(env.session).lent.values()))
        for secret in self._bound(env, policy):
            verdict = secret_verdict(policy, secret.name)
            if not (verdict and verdict.decision == "deny"):
                given.secrets.append(secret)
                given.variables[secret.name] = secret.stand_in
        return given

    def _bound(self, env: CallEnvironment, policy: EffectivePolicy) -> Iterator[Secret]:
        own = self.stand_ins(env.session)
        for bound in policy.secrets:
            if value := self._credentials.get(bound.name, env.variables):
                hide(env.session, bound.name, login := Login(value))
                stand_in = own.of(bound.name, value)
                yield Secret(bound.name, stand_in, bound.hosts, login, header=bound.header)


def hide(session: Session, name: str, login: Login) -> None:
    """Mask a secret in all that a session logs, also if its name does not look secret."""
    looks_secret = login.token in secrets_in(name, login.token)
    session.hide_secrets([(name if looks_secret else f"{name}:secret", login.token)])
