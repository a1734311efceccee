"""Tells whether an HTTP request only reads, and what a GraphQL request would change.

Some reads are sent as POST. A server may let its client choose the end of a path, as for a new
file, so no such read is recognised by that alone.
"""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qs, unquote

from runtime_bridge import HttpRequest

from ..policy.patterns import canonical_host
from ..policy.requests import UNKNOWN_OPERATION, Request, readings_of

PUSH, FETCH = "git-receive-pack", "git-upload-pack"

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")
_FORM = re.compile(r"^$|x-www-form-urlencoded|multipart/")
_METHOD_FIELD = re.compile(
    r"""(?aix) (?: (?: ^ | [&;] ) (?:_|%5f)(?:m|%6d)(?:e|%65)(?:t|%74)(?:h|%68)(?:o|%6f)(?:d|%64) =
                 | \b name="?_method"? \r\n (?: [^\r]{1,200} \r\n ){0,5} \r\n
               ) ( [\w%]{1,30} )"""
)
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
    headers = _by_name(request)
    content_type = _UTF_8.sub("", ",".join(headers.get("content-type", ())).lower())
    overrides = [value for name in _OVERRIDES for value in headers.get(name, ())]
    overrides += parameters.get("_method", ())
    is_form = request.method == "POST" and _FORM.search(content_type)
    if is_form and (form := await request.body()):
        overrides += map(unquote, _METHOD_FIELD.findall(form.decode("latin-1"))[:_MAX_BATCH])
    methods = tuple(dict.fromkeys(each.strip().upper() for each in (request.method, *overrides)))
    reads = all(method in _SAFE_METHODS for method in methods)
    if "sec-websocket-key" in headers:  # what follows it cannot be judged
        reads = reads and to_a_model
    plain_post = methods == ("POST",) and not (query or is_form)
    operations: tuple[str, ...] = ()
    if _GRAPHQL_PATH.search(lenient_path):
        has_body = "transfer-encoding" in headers or headers.get("content-length", ["0"]) != ["0"]
        if plain_post and path == lenient_path:
            operations = _mutations_in_body(content_type, await request.body())
        elif reads and not (has_body or any(map(_STORED_QUERY.fullmatch, parameters))):
            operations = _mutations(parameters.get("query", []))
        else:
            operations = (UNKNOWN_OPERATION,)
        reads = not operations
        if operations and set(methods) <= set(_SAFE_METHODS):
            methods += ("POST",)  # so that a rule for reads does not allow it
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


def _by_name(request: HttpRequest) -> dict[str, list[str]]:
    """The values of each header. Many servers read `_` in a name as `-`."""
    headers: dict[str, list[str]] = {}
    for name, value in request.headers:
        key = name.decode().lower().replace("_", "-")
        headers.setdefault(key, []).append(value.decode("latin-1"))
    return headers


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
