"""`rpc.discover`: an OpenRPC document, made from the signatures of the live methods."""

from typing import Any

from runtime_bridge.kernel import METHODS, Entry, Registry, Signature

from ..build import VERSION


def openrpc_document(registry: Registry) -> dict[str, Any]:
    schemas: dict[str, Any] = {}
    methods = sorted(registry.all(METHODS), key=lambda method: method.name)
    return {
        "openrpc": "1.3.2",
        "info": {"title": "hostd", "version": VERSION},
        "methods": [_describe(method, schemas) for method in methods],
        "components": {"schemas": schemas},
    }


def _describe(method: Entry[Signature], schemas: dict[str, Any]) -> dict[str, Any]:
    params = _hoisted(method.value.input_schema, f"{method.name}.", schemas)
    result = _hoisted(method.value.result_schema, f"{method.name}.result.", schemas)
    return {
        "name": method.name,
        "description": method.value.description,
        "params": [
            {"name": name, "required": name in params.get("required", ()), "schema": schema}
            for name, schema in params["properties"].items()
        ],
        "result": {"name": "result", "schema": result},
        "x-owner": method.scope.activation.owner,
    }


def _hoisted(schema: Any, prefix: str, schemas: dict[str, Any]) -> Any:
    """Move `$defs` to the document's components, since a `$ref` is read from its root."""
    if isinstance(schema, list):
        return [_hoisted(item, prefix, schemas) for item in schema]
    if isinstance(schema, str) and schema.startswith("#/$defs/"):
        return f"#/components/schemas/{prefix}{schema.removeprefix('#/$defs/')}"
    if not isinstance(schema, dict):
        return schema
    moved = {key: _hoisted(value, prefix, schemas) for key, value in schema.items()}
    schemas.update({prefix + name: value for name, value in moved.pop("$defs", {}).items()})
    return moved
