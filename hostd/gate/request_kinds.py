"""Tells whether an HTTP request only reads, and what a GraphQL request would change.

Some reads are sent as POST. A server may let its client choose the end of a path, as for a new
file, so no such read is recognised by that alone.
"""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qs

from runtime_bridge import HttpRequest

from ..policy.patterns import canonical_host
from ..policy.requests import UNKNOWN_OPERATION, Request, normalised

PUSH, FETCH = "git-receive-pack", "git-upload-pack"

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_OVERRIDES = (b"x-http-method-override", b"x-http-method", b"x-method-override")
_OF_MODELS = re.compile(
    r"""(?x) .* (?: /(?: messages | completions | responses | embeddings | chat | generate )
                    (?: /count_tokens | /input_tokens | /compact )?
                  | :(?: (?:streamG|g)enerateContent | countTokens | embedContent
                       | (?:streamR|r)awPredict | loadCodeAssist )
                  | /(?: invoke | converse ) [a-z-]* )"""
)
_NPM_AUDIT = re.compile(r"/-/npm/v1/security/(advisories/bulk|audits(/quick)?)")
_GRAPHQL_KEYS = frozenset({"query", "variables", "operationName", "extensions"})
_MAX_TOKENS = 10_000
_MAX_BATCH = 20


async def described(request: HttpRequest, *, to_a_model: bool = False) -> Request:
    """A request as the rules see it. `to_a_model` says that its host serves a model."""
    host = canonical_host(request.host)
    raw_path, _, query = request.target.partition("?")
    path, parameters = normalised(raw_path), parse_qs(query)
    headers = [(name.lower(), value.decode("latin-1")) for name, value in request.headers]
    overrides = [value for name, value in headers if name in _OVERRIDES]
    overrides += parameters.get("_method", ())
    methods = tuple(dict.fromkeys(each.strip().upper() for each in (request.method, *overrides)))
    reads = all(method in _SAFE_METHODS for method in methods)
    if b"sec-websocket-key" in dict(headers):  # what follows it cannot be judged
        reads = reads and to_a_model
    plain_post = methods == ("POST",) and not query
    content_type = ",".join(value for name, value in headers if name == b"content-type")
    content_type = content_type.partition(";")[0].strip().lower()
    operations: tuple[str, ...] = ()
    if path.lower().endswith("/graphql"):
        if plain_post:
            operations = _mutations_in_body(content_type, await request.body())
        elif reads:
            operations = _mutations(parameters.get("query", []))
        else:
            operations = (UNKNOWN_OPERATION,)
        reads = not operations
    elif methods == ("GET",) and path.endswith("/info/refs") and query == f"service={PUSH}":
        # The first step of a push stands for the push, so that it is decided before the upload.
        push = path.removesuffix("info/refs") + PUSH
        return Request(host, request.port, ("POST",), push, reads=False, announces=True)
    elif to_a_model and methods == ("POST",) and _OF_MODELS.fullmatch(path):
        reads = True
    elif plain_post and content_type == "application/vnd.git-lfs+json":
        reads = path.endswith("/info/lfs/objects/batch") and _downloads(await request.body())
    elif plain_post:
        fetches = path.endswith(f"/{FETCH}") and content_type == f"application/x-{FETCH}-request"
        reads = fetches or bool(_NPM_AUDIT.fullmatch(path))
    return Request(host, request.port, methods, path, reads, operations)


def _downloads(body: bytes | None) -> bool:
    document = _json(body)
    return isinstance(document, dict) and document.get("operation") == "download"


def _mutations_in_body(content_type: str, body: bytes | None) -> tuple[str, ...]:
    if body is not None and content_type == "application/graphql":
        return _mutations([body.decode(errors="replace")])
    document = _json(body) if content_type == "application/json" else None
    batch: list[Any] = document if isinstance(document, list) and document else [document]
    if not all(map(_is_plain_graphql, batch)):
        return (UNKNOWN_OPERATION,)
    return _mutations([each["query"] for each in batch])


def _is_plain_graphql(document: Any) -> bool:
    return (
        isinstance(document, dict)
        and document.keys() <= _GRAPHQL_KEYS
        and isinstance(document.get("query"), str)
        and "persistedQuery" not in str(document.get("extensions"))
    )


def _mutations(documents: list[str]) -> tuple[str, ...]:
    """The top-level fields of every mutation, whichever operation the request selects."""
    if len(documents) > _MAX_BATCH:
        return (UNKNOWN_OPERATION,)
    share = _MAX_TOKENS // max(len(documents), 1)
    return tuple(dict.fromkeys(name for each in documents for name in _fields(each, share)))


def _fields(document: str, max_tokens: int) -> Iterator[str]:
    import graphql

    try:
        parsed = graphql.parse(document, no_location=True, max_tokens=max_tokens)
    except (graphql.GraphQLError, RecursionError):
        yield UNKNOWN_OPERATION
        return
    operations = (d for d in parsed.definitions if isinstance(d, graphql.OperationDefinitionNode))
    for mutation in (d for d in operations if d.operation is graphql.OperationType.MUTATION):
        for selection in mutation.selection_set.selections:
            yield (
                selection.name.value
                if isinstance(selection, graphql.FieldNode)
                else UNKNOWN_OPERATION
            )


def _json(body: bytes | None) -> Any:
    """None also for an object that repeats a key, since servers differ in which one counts."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len({key.lower() for key, _ in pairs}) < len(pairs):
            raise ValueError("a key is repeated")
        return dict(pairs)

    try:
        return json.loads(body or b"", object_pairs_hook=unique)
    except (ValueError, RecursionError):
        return None
