"""Every RPC method of the Host itself, by name. Plugins add theirs with `add_method`."""

from collections.abc import Callable

from ...config.agents import AgentStore
from ...config.credentials import CredentialStore
from ...config.store import ConfigStore
from ...gate.approvals import ApprovalQueue
from ...gate.questions import QuestionQueue
from ...loader.lasting import LastingChanges
from ...loader.loader import Loader
from ...loader.on_demand import OnDemandEnvironment
from ...models.service import ModelService
from ...sessions.retention import Retention
from ..http import HttpListener
from .agents import AgentMethods
from .audit import AuditMethods
from .client_tools import ClientToolMethods
from .commands import CommandMethods
from .config import ConfigMethods
from .history import HistoryMethods
from .host import HostMethods
from .models import ModelMethods
from .modes import ModeMethods
from .policy import PolicyMethods
from .restart import RestartMethod
from .sessions import SessionMethods
from .turns import TurnMethods


def method_table(
    *,
    agent_options: AgentMethods,
    agents: AgentStore,
    approvals: ApprovalQueue,
    audit: AuditMethods,
    client_tools: ClientToolMethods,
    commands: CommandMethods,
    config: ConfigStore,
    config_edits: ConfigMethods,
    credentials: CredentialStore,
    history: HistoryMethods,
    host: HostMethods,
    http: HttpListener,
    lasting: LastingChanges,
    loader: Loader,
    models: ModelMethods,
    modes: ModeMethods,
    on_demand: OnDemandEnvironment | None,
    policy: PolicyMethods,
    providers: ModelService,
    questions: QuestionQueue,
    restart: RestartMethod,
    retention: Retention,
    sessions: SessionMethods,
    turns: TurnMethods,
) -> dict[str, Callable[..., object]]:
    """Each handler's signature and docstring are the method's schema in `rpc.discover`."""
    return {
        "agent.delete": agents.delete,
        "agent.get": agents.get,
        "agent.list": agents.list_agents,
        "agent.options": agent_options.options,
        "agent.read": agents.read,
        "agent.restore": agents.restore,
        "agent.revisions": agents.revisions,
        "agent.save": agents.save,
        "agent.write": agents.write,
        "approval.list": approvals.list_pending,
        "approval.respond": approvals.respond,
        "approval.subscribe": approvals.subscribe,
        "audit.prune": retention.sweep,
        "audit.query": audit.query,
        "audit.summary": audit.summary,
        "audit.verify": audit.verify,
        "command.list": commands.list_commands,
        "command.run": commands.run,
        "config.get": config.get,
        "config.reload": config.reload,
        "config.schema": config.schema,
        "config.set": config_edits.set,
        "config.update": config_edits.update,
        "credentials.set": credentials.store,
        "credentials.status": credentials.status,
        "host.doctor": host.doctor,
        "host.health": host.health,
        "host.info": host.info,
        "host.keep_alive": host.keep_alive,
        **({"host.offer_environment": on_demand.offer} if on_demand else {}),
        "host.resources": host.resources,
        "host.restart": restart.restart,
        "host.shutdown": host.shutdown,
        "http.url": http.url,
        "model.describe": models.describe,
        "model.list": models.list_models,
        "model.providers": providers.list_providers,
        "model.test": models.test,
        "plan.accept": modes.accept_plan,
        "plugin.configure": lasting.configure,
        "plugin.disable": lasting.disable,
        "plugin.enable": lasting.enable,
        "plugin.list": loader.list_plugins,
        "plugin.load": loader.load,
        "plugin.reload": loader.reload,
        "plugin.rescan": loader.rescan,
        "plugin.settings": loader.settings,
        "plugin.uninstall": lasting.uninstall,
        "plugin.unload": loader.unload,
        "plugin.watch": loader.watch,
        "plugin.workers": loader.workers,
        "policy.check": policy.check,
        "policy.get": policy.get,
        "policy.set": policy.set,
        "policy.trust": policy.trust,
        "rpc.discover": host.discover,
        "question.list": questions.list_questions,
        "question.respond": questions.respond,
        "question.subscribe": questions.subscribe,
        "review.run": modes.run_review,
        "review.start": modes.start_review,
        "runtime.list": turns.list_runtimes,
        "session.close": sessions.close,
        "session.compact": history.compact,
        "session.create": sessions.create,
        "session.delete": history.delete,
        "session.events": sessions.events,
        "session.folders": sessions.folders,
        "session.export": history.export,
        "session.fork": history.fork,
        "session.get": sessions.get,
        "session.import": history.import_session,
        "session.list": sessions.list_sessions,
        "session.notify": sessions.notify,
        "session.report_command": turns.report_command,
        "session.restore": history.restore,
        "session.rewind": history.rewind,
        "session.search": history.search,
        "session.subscribe": sessions.subscribe,
        "session.unsubscribe": sessions.unsubscribe,
        "session.update": sessions.update,
        "tool.attach": client_tools.attach,
        "tool.call": turns.call_tool,
        "tool.list": turns.list_tools,
        "tool.respond": client_tools.respond,
        "turn.cancel": turns.cancel,
        "turn.cancel_all": turns.cancel_all,
        "turn.run": turns.run,
        "turn.start": turns.start,
        "turn.steer": turns.steer,
        "turn.wait": turns.wait,
    }
