"""Puts the gate together with its policy, secrets and audit record, and plugs them into the Host."""

from runtime_bridge import RuntimeBridge
from runtime_bridge.kernel import Scope

from ..audit.methods import AuditMethods
from ..audit.trail import AuditTrail
from ..config.store import ConfigStore
from ..credentials import CredentialStore
from ..home import Home
from ..models.service import ModelService
from ..policy.service import PolicyService
from ..policy.store import PolicyStore
from .gate import Gate
from .known_secrets import KnownSecrets
from .masking import Mask


class Guard:
    def __init__(
        self,
        scope: Scope,
        home: Home,
        config: ConfigStore,
        credentials: CredentialStore,
        models: ModelService,
    ) -> None:
        bridge = RuntimeBridge(scope)
        self.policy = PolicyStore(home)
        self.secrets = KnownSecrets(config, credentials, models._tokens.known)
        self.audit = AuditTrail(
            bridge, home.audit, self.mask_of, lambda: self.policy.book().syslog_addresses
        )
        self.gate = Gate(scope, config, home)
        bridge.provide("audit", self.audit)
        bridge.provide("policy", PolicyService(self.policy, self.mask_of))
        AuditMethods(self.audit.log).serve(bridge)

    def mask_of(self, session_id: str | None) -> Mask:
        return self.secrets.mask()
