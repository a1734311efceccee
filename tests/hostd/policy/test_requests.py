"""What a request is, and what the rules say about it."""

import json
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostd.gate.request_kinds import described
from hostd.gate.stand_ins import stand_in_for
from hostd.policy import answers
from hostd.policy.layers import EffectivePolicy, Layer
from hostd.policy.requests import Request, normalised, request_verdict
from hostd.policy.verdicts import host_verdict
from runtime_bridge import HttpRequest

JSON = "Content-Type: application/json"
FETCH = "Content-Type: application/x-git-upload-pack-request"
FORM = "Content-Type: application/x-www-form-urlencoded"
LFS = "Content-Type: application/vnd.git-lfs+json"


def layer(text, author="user"):
    return Layer.parse(author, "policy.toml", tomllib.loads(text))


def policy(*rules):
    return EffectivePolicy((layer(f"rules = [{', '.join(rules)}]"),))


async def request(line, *headers, body="", **options):
    async def read():
        return (body if isinstance(body, str) else json.dumps(body)).encode()

    method, target = line.split()
    pairs = [tuple(header.encode().split(b": ")) for header in headers]
    http = HttpRequest(method, "a.test", 443, target, tls=True, headers=pairs, body=read)
    return await described(http, **options)


async def decision(rules, *arguments, **options):
    verdict = request_verdict(rules, await request(*arguments, **options))
    return verdict and verdict.decision


async def test_no_spelling_of_a_path_slips_past_a_denial():
    rules = policy('{host = "a.test", methods = "DELETE", paths = "/admin/**", decision = "deny"}')
    spellings = "/admin /admin/ //admin//x /a/../admin/x /%61dmin/x /ADMIN/x /a/%2E%2e/admin"
    spellings += r" /admin%2Fx /a/..%2fadmin /a/..;/admin /admin;v=1/x /a\..\admin /%2561dmin"
    for path in spellings.split():
        assert await decision(rules, f"DELETE {path}") == "deny", path
    assert await decision(rules, "GET /admin", "X-HTTP-Method-Override: delete") == "deny"
    assert await decision(rules, "POST /admin?_method=DELETE") == "deny"
    assert await decision(rules, "POST /admin", "X_HTTP_Method_Override: DELETE") == "deny"
    for form in ("_method=DELETE", "a=b&%5fm%65thod=%64elete"):
        assert await decision(rules, "POST /admin", FORM, body=form) == "deny"
        assert await decision(rules, "POST /admin", body=form) == "deny"
    part = '--a\r\nContent-Disposition: form-data; name="_method"\r\n\r\nDELETE\r\n--a--'
    multipart = "Content-Type: multipart/form-data; boundary=a"
    assert await decision(rules, "POST /admin", multipart, body=part) == "deny"
    assert await decision(rules, "POST /admin", FORM, body="pay_method=delete") is None
    assert await decision(rules, "DELETE /administrator") is None
    assert host_verdict(rules, "a.test", 443) is None


@pytest.mark.parametrize(
    ("line", "header", "body"),
    [
        ("POST /a", JSON, {"_method": "delete"}),
        ("POST /a", JSON, '\ufeff{"\\u005F\\u006dethod": "DELETE", "_method": "POST"}'),
        ("POST /a", "Content-Type: application/vnd.api+json", {"_method": "DELETE"}),
        ("POST /a", FORM, "_method=POST&" * 30 + "+.method=DELETE"),
        ("POST /a?b=c;.method=DELETE", JSON, {}),
        ("POST /a?_method[]=DELETE", JSON, {}),
        ("POST /a", "X-HTTP-Method-Override: DELETE, POST", ""),
    ],
    ids=range(7),
)
async def test_an_override_of_the_method_is_judged(line, header, body):
    denying = policy('{host = "a.test", methods = "DELETE", decision = "deny"}')
    assert await decision(denying, line, header, body=body) == "deny"
    allowing = policy('{host = "a.test", methods = "POST", decision = "allow"}')
    assert await decision(allowing, line, header, body=body) is None


async def test_data_that_only_mentions_an_override_is_none():
    body = {"row": {"_method": "DELETE"}, "text": '{"_method": "DELETE"}&_method=DELETE'}
    described = await request("POST /a", JSON, body=body)
    assert (described.methods, described.body_unread) == (("POST",), False)
    upload = await request("POST /a", "Content-Type: multipart/form-data", body="f(a, _method=b)")
    assert (upload.methods, upload.body_unread) == (("POST",), False)


async def test_a_websocket_is_judged_as_a_change_and_its_answer_can_be_saved():
    opening = "GET /live", "Sec-WebSocket-Key: a"
    reading = policy('{host = "a.test", methods = "GET", decision = "allow"}')
    assert await decision(reading, *opening) is None
    assert await decision(reading, *opening, to_a_model=True) is None
    assert await decision(reading, "GET /v1/responses", opening[1], to_a_model=True) == "allow"
    no_posts = policy('{host = "a.test", methods = "POST", decision = "deny"}')
    assert await decision(no_posts, *opening) == "deny"
    saved = policy().with_answers(answers.for_request(await request(*opening)))
    assert await decision(saved, *opening) == "allow"


async def test_an_allowance_covers_only_what_every_server_reads_alike():
    paths = '["/repos/*/issues", "/p/acme%2Fapp/**"]'
    rules = policy(f'{{host = "a.test", methods = "GET", paths = {paths}, decision = "allow"}}')
    for path in ("/repos/a/issues?page=2", "/repos/a/issues/", "/p/acme%2fapp/x/y"):
        assert await decision(rules, f"GET {path}") == "allow", path
    for path in ("/repos/a/issues/1", "/repos/a%2Fb/issues", "/p/acme%2Fapp/..%2F..%2Fx"):
        assert await decision(rules, f"GET {path}") is None, path
    assert await decision(rules, "HEAD /repos/a/issues") == "allow"
    assert await decision(rules, "GET /repos/a/issues", "X-HTTP-Method: PUT") is None


@pytest.mark.parametrize(
    ("reads", "line", "header", "body"),
    [
        (True, "POST /a.git/git-upload-pack", FETCH, ""),
        (False, "POST /contents/git-upload-pack", JSON, ""),
        (False, "POST /contents/git-upload-pack?content=x", FETCH, ""),
        (False, "GET /a.git/info/refs?service=git-receive-pack", JSON, ""),
        (True, "POST /a.git/info/lfs/objects/batch", LFS, {"operation": "download"}),
        (False, "POST /a.git/info/lfs/objects/batch", LFS, {"operation": "upload"}),
        (True, "POST /-/npm/v1/security/advisories/bulk", JSON, ""),
        (False, "POST /v1/messages", JSON, ""),
        (True, "POST /graphql", JSON, {"query": 'query { mutation(a: "mutation {") } # mutation'}),
        (False, "POST /graphql", JSON, {"query": "query A { a } mutation B { b }"}),
        (False, "POST /graphql", JSON, [{"query": "{ a }"}, {"query": "mutation { b }"}]),
        (False, "POST /graphql", JSON, '{"query": "mutation { b }", "query": "{ a }"}'),
        (False, "POST /contents/graphql", JSON, {"query": "{ a }", "content": "x"}),
        (False, "POST /graphql", JSON, {"query": "{ a" * 5000}),
        (False, "POST /graphql", "Content-Type: text/plain", {"query": "{ a }"}),
        (False, "GET /graphql?query=mutation{b}", JSON, ""),
        (False, "GET /api/graphql.json?query=mutation{b}", JSON, ""),
        (False, "GET /graphql;a?query=mutation{b}", JSON, ""),
        (False, "GET /graphql?documentId=1", JSON, ""),
        (False, 'GET /graphql?extensions={"persistedQuery":{}}', JSON, ""),
        (False, "GET /graphql", "Content-Length: 26", {"query": "mutation { b }"}),
        (True, "GET /graphql?write=true", JSON, ""),  # a package of that name
        (True, "POST /graphql", f"{JSON}; charset=UTF-8", {"query": "{ a }"}),
        (False, "POST /graphql", f"{JSON}; charset=utf-7", {"query": "{ a }"}),
        (False, "POST /graphql", f"{JSON};, text/plain", {"query": "{ a }"}),
        (False, "POST /build;/graphql", JSON, {"query": "{ a }"}),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_a_read_is_told_from_a_change(reads, line, header, body):
    assert (await request(line, header, body=body)).reads is reads


async def test_a_rule_that_allows_reads_allows_no_mutation_that_is_sent_as_get():
    rules = policy('{host = "a.test", methods = "GET", decision = "allow"}')
    assert await decision(rules, "GET /graphql?query={a}") == "allow"
    assert await decision(rules, "GET /graphql?query=mutation{a}") is None
    assert await decision(rules, "GET /graphql", "Sec-WebSocket-Key: a") is None


async def test_a_model_request_is_a_read_but_an_upload_to_its_host_is_not():
    assert (await request("POST /v1/messages?beta=true", to_a_model=True)).reads
    assert not (await request("POST /v1/files", to_a_model=True)).reads


async def test_a_rule_on_mutations_sees_through_aliases_and_fragments():
    rules = policy(
        '{host = "a.test", operations = "create*", decision = "allow"}',
        '{host = "a.test", operations = "delete*", decision = "deny"}',
    )
    expected = {
        "mutation { createA }": "allow",
        "mutation { createA mergeA }": None,
        "mutation { createA: deleteA }": "deny",
        "mutation { ...F } fragment F on Mutation { deleteA }": "deny",
    }
    for query, wanted in expected.items():
        assert await decision(rules, "POST /graphql", JSON, body={"query": query}) == wanted


@given(st.lists(st.sampled_from([*"/.a*[;%\\", "%2e", "%2F", "%41", "/issues/7"])).map("".join))
def test_a_saved_answer_covers_its_request_and_no_longer_path(text):
    path = normalised(f"/x/y{text}")
    assert normalised(path) == path or "%" in path
    saved = policy().with_answers(
        answers.for_request(Request("a.test", 443, ("PUT",), path, False))
    )
    assert not request_verdict(saved, Request("a.test", 443, ("PUT",), f"{path}/more", False))
    assert not request_verdict(saved, Request("a.test", 443, ("POST",), path, False))
    if not {*path} & {*"%;\\"}:
        assert request_verdict(saved, Request("a.test", 443, ("PUT",), path, False))


@pytest.mark.parametrize(
    ("text", "author", "named"),
    [
        ('rules = [{tool = "a", methods = "GET", decision = "allow"}]', "user", "rule 1"),
        ('rules = [{host = "a", methods = "GET, PUT", decision = "allow"}]', "user", "methods"),
        ('rules = [{host = "a", methods = "DELET", decision = "deny"}]', "user", "mean DELETE?"),
        ('rules = [{host = "a", methods = ["GET", "all"], decision = "ask"}]', "user", "leave"),
        ('rules = [{host = "a", methods = [], decision = "allow"}]', "user", "methods"),
        ('rules = [{host = "a", paths = "https://a/b", decision = "deny"}]', "user", "paths"),
        ('secrets = [{name = "A", hosts = "*"}]', "user", "secret 1"),
        ('secrets = [{name = "A", host = "a"}]', "user", "hosts"),
        ('secrets = [{name = "A", hosts = "a"}]', "project", "secrets"),
    ],
)
def test_a_mistake_is_named(text, author, named):
    assert named in layer(text, author).error


@pytest.mark.parametrize("method", ["propfind", "QUERY", "VERSION-CONTROL"])
async def test_a_rule_can_name_any_registered_method(method):
    rules = policy(f'{{host = "a.test", methods = "{method}", decision = "deny"}}')
    assert await decision(rules, f"{method.upper()} /") == "deny"


def test_the_user_cannot_bind_the_administrators_secret_to_more_hosts():
    layers = (layer(f'secrets = [{{name = "A", hosts = "{host}"}}]') for host in "ab")
    assert [each.hosts for each in EffectivePolicy(tuple(layers)).secrets] == [("a",)]


def test_a_stand_in_has_the_shape_of_its_secret():
    token = "ghp_" + "Ab1" * 12
    assert (stand_in_for(token)[:4], len(stand_in_for(token))) == ("ghp_", 40)
    assert stand_in_for(token) != stand_in_for(token)
    assert int(stand_in_for("0af" * 12), 16)
    assert len(stand_in_for("short")) >= 32
