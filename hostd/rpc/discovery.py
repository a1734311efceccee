"""`rpc.discover`: an OpenRPC document, made from the live methods and the protocol's types."""

import re
from typing import Any, get_args

from runtime_bridge import protocol
from runtime_bridge.kernel import METHODS, Entry, Registry, Signature

from ..build import VERSION
from .dispatch import error_code
from .schemas import REFERENCE, member_docstrings, protocol_schemas


def openrpc_document(registry: Registry) -> dict[str, Any]:
    """Describe the methods that can be called now, and all events, notifications and errors."""
    schemas: dict[str, Any] = {}
    methods = sorted(registry.all(METHODS), key=lambda method: method.name)
    for name in ("Event", "HostEvent"):
        schemas[name] = {"title": name, **_shared(getattr(protocol, name), schemas)}
    _shared(protocol.ErrorData, schemas)
    errors = {
        kind: {"code": error_code(kind), "message": text, "data": {"kind": kind}}
        for name, text in member_docstrings(protocol.ErrorKind).items()
        for kind in [protocol.ErrorKind[name].value]
    }
    described = [_describe(method, schemas) for method in methods]
    notifications = {name: _shared(hint, schemas) for name, hint in protocol.NOTIFICATIONS.items()}
    # Code generators name a type after its title, and use `HostInfo` for host.info itself.
    for name in {re.sub(r"[._]", "", method.name.title()) for method in methods} & schemas.keys():
        schemas[name] = schemas[name] | {"title": f"{name}Result"}
    return {
        "openrpc": "1.3.2",
        "info": {"title": "hostd", "version": VERSION},
        "methods": described,
        "x-notifications": notifications,
        "components": {"schemas": dict(sorted(schemas.items())), "errors": errors},
    }


def _describe(method: Entry[Signature], schemas: dict[str, Any]) -> dict[str, Any]:
    signature = method.value
    params = _hoisted(signature.input_schema, f"{method.name}.", schemas)
    if getattr(signature.result_type, "__module__", "").startswith(f"{protocol.__name__}."):
        result = _shared(signature.result_type, schemas)
    else:
        result = _hoisted(signature.result_schema, f"{method.name}.result.", schemas)
    return {
        "name": method.name,
        "description": signature.description,
        "params": [
            {"name": name, "required": name in params.get("required", ()), "schema": schema}
            for name, schema in params["properties"].items()
        ],
        "result": {"name": "result", "schema": result},
        "x-owner": method.scope.activation.owner,
    }


def _shared(hint: Any, schemas: dict[str, Any]) -> dict[str, Any]:
    """Refer to a protocol type or a union of them, and add the schemas that this needs."""
    if members := get_args(hint):
        return {"anyOf": [_shared(member, schemas) for member in members]}
    reference = {"$ref": REFERENCE + hint.__name__}
    _add_referenced(reference, schemas)
    return reference


def _add_referenced(schema: Any, schemas: dict[str, Any]) -> None:
    if isinstance(schema, dict | list):
        for inner in schema.values() if isinstance(schema, dict) else schema:
            _add_referenced(inner, schemas)
    elif (name := str(schema).removeprefix(REFERENCE)) != str(schema) and name not in schemas:
        schemas[name] = protocol_schemas()[name]
        _add_referenced(schemas[name], schemas)


def _hoisted(schema: Any, prefix: str, schemas: dict[str, Any]) -> Any:
    """Move a method's own `$defs` to the components, under a prefix that keeps names apart."""
    if isinstance(schema, list):
        return [_hoisted(item, prefix, schemas) for item in schema]
    if isinstance(schema, str) and schema.startswith("#/$defs/"):
        return f"{REFERENCE}{prefix}{schema.removeprefix('#/$defs/')}"
    if not isinstance(schema, dict):
        return schema
    moved = {key: _hoisted(value, prefix, schemas) for key, value in schema.items()}
    schemas.update({prefix + name: value for name, value in moved.pop("$defs", {}).items()})
    return moved
