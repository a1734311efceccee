"""hostd's side of the app-server protocol, against the schema that the real Codex prints."""

import json
import subprocess

import jsonschema
import pytest

from hostd.testing import Call
from hostd_codex.failures import failure_of
from tests.runtimes.codex_harness import patch, program, shell

pytestmark = pytest.mark.timeout(300)

RESPONSES = {
    "item/commandExecution/requestApproval": "CommandExecutionRequestApprovalResponse",
    "item/fileChange/requestApproval": "FileChangeRequestApprovalResponse",
    "item/tool/call": "DynamicToolCallResponse",
}


@pytest.fixture
def schema(tmp_path):
    argv = [program(), "app-server", "generate-json-schema", "--experimental", "--out", tmp_path]
    subprocess.run(argv, check=True, capture_output=True)
    return lambda name: json.loads((tmp_path / f"{name}.json").read_text())


@pytest.mark.slow
async def test_all_that_is_sent_fits_the_schema_and_no_setting_is_unknown(
    codex_host, model, schema, tmp_path
):
    sent, heard, wrapper = (tmp_path / name for name in ("sent", "heard", "recorded-codex"))
    wrapper.write_text(f'#!/bin/sh\ntee {sent} | {program()} "$@" --strict-config | tee {heard}')
    wrapper.chmod(0o755)
    model.script(shell("true"), patch("*** Add File: a", "+x"), Call("update_plan"), "Done.")
    own_sandbox = "plugins.sandbox.enabled = false"  # only then does Codex ask about commands
    async with codex_host(own_sandbox, sandbox=True, command=wrapper) as host:
        assert (await host.run("Go."))["error"] is None
    sent, heard = (list(map(json.loads, log.read_text().splitlines())) for log in (sent, heard))

    asked = {each["id"]: each["method"] for each in heard if each.keys() >= {"id", "method"}}
    assert set(asked.values()) == RESPONSES.keys()
    requests = schema("ClientRequest")
    by_method = {each["properties"]["method"]["enum"][0]: each for each in requests["oneOf"]}
    for message in sent:
        if "method" not in message:
            jsonschema.validate(message["result"], schema(RESPONSES[asked[message["id"]]]))
        elif "id" not in message:
            jsonschema.validate(message, schema("ClientNotification"))
        else:
            jsonschema.Draft7Validator(requests).validate(message)
            name = by_method[message["method"]]["properties"]["params"]["$ref"].rpartition("/")[2]
            assert message["params"].keys() <= requests["definitions"][name]["properties"].keys()
    notices = ("configWarning", "deprecationNotice", "warning")
    warnings = [str(each["params"]) for each in heard if each.get("method") in notices]
    assert [warning for warning in warnings if "bubblewrap" not in warning] == []


@pytest.mark.parametrize(
    ("info", "kind"),
    [
        ("usageLimitExceeded", "quota"),
        ("flexUnavailable", "overload"),
        ("cyberPolicy", "refusal"),
        ("projectSpendLimitExceeded", "quota"),
        ({"responseTooManyFailedAttempts": {"httpStatusCode": None}}, "network"),
        ({"responseTooManyFailedAttempts": {"httpStatusCode": 429}}, "rate_limit"),
        ({"httpConnectionFailed": {"httpStatusCode": 401}}, "auth"),
        ({"httpConnectionFailed": {"httpStatusCode": 404}}, "bad_request"),
        ({"responseStreamDisconnected": {"httpStatusCode": 503}}, "overload"),
        ({"fromTheFuture": "any"}, "runtime_failed"),
        (None, "runtime_failed"),
    ],
)
def test_a_failure_has_its_kind_and_its_details(info, kind):
    failure = failure_of({"message": "No.", "additionalDetails": "Why.", "codexErrorInfo": info})
    assert (failure.kind, "No. Why." in str(failure)) == (kind, True)


@pytest.mark.parametrize("place", ["server.AppServer._dispatch", "gateway.Incoming"])
async def test_a_bug_in_hostd_is_not_blamed_on_codex(host, monkeypatch, place):
    monkeypatch.setattr(f"hostd_codex.{place}", lambda *_: None.missing)
    turn = await host.run("Go.")
    assert (turn["error_kind"], "AttributeError" in turn["error"]) == ("internal", True)


@pytest.mark.parametrize(
    "change",
    [
        's/"dynamicTools"/"renamed"/',
        's/"approvalPolicy": "untrusted"/"approvalPolicy": "never"/',
        's/":danger-full-access"/":workspace"/',
    ],
    ids=["tools", "approvals", "sandbox"],
)
async def test_a_codex_that_does_not_take_a_setting_is_refused_before_the_model_is_asked(
    codex_host, model, tmp_path, change
):
    wrapper = tmp_path / "later-codex"
    wrapper.write_text(f"#!/bin/sh\nsed -u '{change}' | {program()} \"$@\"")
    wrapper.chmod(0o755)
    async with codex_host(command=wrapper) as host:
        turn = await host.run("Go.")
    assert turn["error_kind"] == "runtime_failed", turn["error"]
    assert model.requests == []
