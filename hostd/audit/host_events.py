"""Copies the Host's own events, such as a changed setting, into the audit record."""

from runtime_bridge import Event, RuntimeBridge

from .trail import AuditTrail

# The kind of record that each type of event becomes.
_KINDS = {
    "session.created": "session",
    "session.updated": "session",
    "session.deleted": "session",
    "plugin.changed": "plugin",
    "config.changed": "setting",
    "credentials.changed": "setting",
    "agent.changed": "setting",
}
_LEFT_OUT = ("type", "seq", "time", "format", "title", "has_settings")


def audit_host_events(bridge: RuntimeBridge, audit: AuditTrail) -> None:
    """Record these events until `bridge` closes."""

    def record(event: Event) -> None:
        fields = {name: value for name, value in event.items() if name not in _LEFT_OUT}
        audit.note(_KINDS[event["type"]], {"what": event["type"], **fields})

    for event_type in _KINDS:
        bridge.listen(event_type, record)
