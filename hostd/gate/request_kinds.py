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
from ..policy.requests import UNKNOWN_METHOD, UNKNOWN_OPERATION, Request, readings_of
from . import overrides

PUSH, FETCH = "git-receive-pack", "git-upload-pack"

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_METHOD = re.compile(r"[A-Z-]{1,30}")
_UTF_8 = re.compile(r';\s*charset="?utf-8"?$')
_OF_MODELS = re.compile(
    r"""(?x) .* (?: /(?: messages | completions | responses | embeddings | chat | generate )
                    (?: /count_tokens | /input_tokens | /compact )?
                  | :(?: (?:streamG|g)enerateContent | countTokens | embedContent
                       | (?:streamR|r)awPredict | loadCodeAssist )
                  | /(?: invoke | converse ) [a-z-]* )"""
)
_NPM_AUDIT = re.compile(r"/-/npm/v1/security/(advisories/bulk|audits(/quick)?)")
_GRAPHQL_PATH = re.compile(r"(?i)/graphql(\.\w+)?$")
_STORED_QUERY = re.compile(r"(?i)extensions|(doc(ument)?|query|operation)?_?id")
_GRAPHQL_KEYS = frozenset({"query", "variables", "operationName", "extensions"})
_MAX_TOKENS = 10_000
_MAX_BATCH = 20


async def described(request: HttpRequest, *, to_a_model: bool = False) -> Request:
    """A request as the rules see it. `to_a_model` says that its host serves a model."""
    host = canonical_host(request.host)
    raw_path, _, query = request.target.partition("?")
    (path, lenient_path), parameters = readings_of(raw_path), parse_qs(query)
    headers = headers_of(request)
    content_type = _UTF_8.sub("", ",".join(headers.get("content-type", ())).lower())
    for_a_model = to_a_model and bool(_OF_MODELS.fullmatch(path))
    has_fields = overrides.body_may_name_method(headers) or bool(_GRAPHQL_PATH.search(path))
    is_read_first = request.method == "POST" and has_fields and not for_a_model
    body = await request.body() if is_read_first else None
    in_body = overrides.methods_in_body(headers, body) if is_read_first else []
    methods = _methods(request.method, *overrides.methods_in_head(headers, query), *in_body or ())
    websocket = "sec-websocket-key" in headers
    # What follows the start of a WebSocket cannot be judged.
    reads = set(methods) <= set(_SAFE_METHODS) and (for_a_model or not websocket)
    plain_post = methods == ("POST",) and not (query or overrides.is_form(headers))
    operations: tuple[str, ...] = ()
    if _GRAPHQL_PATH.search(lenient_path):
        has_body = "transfer-encoding" in headers or headers.get("content-length", ["0"]) != ["0"]
        if plain_post and path == lenient_path:
            operations = _mutations_in_body(content_type, body)
        elif reads and not (has_body or any(map(_STORED_QUERY.fullmatch, parameters))):
            operations = _mutations(parameters.get("query", []))
        else:
            operations = (UNKNOWN_OPERATION,)
        reads = not operations
    elif (
        reads and methods == ("GET",) and path.endswith("/info/refs") and query == f"service={PUSH}"
    ):
        # The first step of a push stands for the push, so that it is decided before the upload.
        push = path.removesuffix("info/refs") + PUSH
        return Request(host, request.port, ("POST",), push, reads=False, announces=True)
    elif for_a_model and methods == ("POST",):
        reads = True
    elif plain_post and content_type == "application/vnd.git-lfs+json":
        reads = path.endswith("/info/lfs/objects/batch") and _downloads(body)
    elif plain_post:
        fetches = path.endswith(f"/{FETCH}") and content_type == f"application/x-{FETCH}-request"
        reads = fetches or bool(_NPM_AUDIT.fullmatch(path))
    if not reads and set(methods) <= set(_SAFE_METHODS):
        methods += ("POST",)  # so that a rule for reads does not allow it
    return Request(
        host,
        request.port,
        methods,
        path,
        reads,
        operations,
        websocket=websocket,
        body_unread=in_body is None and not reads,
    )


def headers_of(request: HttpRequest) -> dict[str, list[str]]:
    """The values of each header. Many servers read `_` in a name as `-`."""
    headers: dict[str, list[str]] = {}
    for name, value in request.headers:
        key = name.decode().lower().replace("_", "-")
        headers.setdefault(key, []).append(value.decode("latin-1"))
    return headers


def _methods(*named: str) -> tuple[str, ...]:
    spelled = filter(None, (each.strip().upper() for each in named))
    methods = dict.fromkeys(each if _METHOD.fullmatch(each) else UNKNOWN_METHOD for each in spelled)
    return tuple(methods) if len(methods) <= _MAX_BATCH else (named[0], UNKNOWN_METHOD)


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
