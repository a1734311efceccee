"""What the gate would say to a request that nobody sends, for `policy.check`."""

from urllib.parse import urlsplit

from runtime_bridge import HttpRequest, InvalidArguments

from ..policy.layers import EffectivePolicy
from ..policy.verdicts import PolicyVerdict, strictest
from .call_environment import PolicyContext
from .network_needs import NetworkRules, as_one_question
from .request_kinds import described
from .stand_ins import Login, Secret

_PORTS = {"http": 80, "https": 443}


async def trial_verdict(
    policy: EffectivePolicy, context: PolicyContext, line: str, secret: str | None
) -> PolicyVerdict:
    """The verdict on `METHOD URL`, or on a GET of a bare URL. It has no headers and no body."""
    request = await described(_parsed(line))
    carried = []
    if secret:
        hosts = [host for each in policy.secrets if each.name == secret for host in each.hosts]
        carried = [Secret(secret, "", hosts, Login(""), offer=None if hosts else secret)]
        if hosts and not carried[0].is_for(request.host, request.port):
            reason = f"{secret} is not bound to {request.host}, which would get its stand-in."
            return PolicyVerdict("deny", reason)
    needs = NetworkRules.of(policy, context).for_request(request, carried, anonymous=False)
    if question := as_one_question(needs):
        return context.unasked(question.verdict) or question.verdict
    verdicts = sorted((need.verdict for need in reversed(needs)), key=lambda each: not each.rule)
    return strictest(verdicts) or verdicts[0]


def _parsed(line: str) -> HttpRequest:
    async def no_body() -> None:
        return None

    method, _, address = line.strip().rpartition(" ")
    try:
        url = urlsplit(address)
        port, method = url.port or _PORTS[url.scheme], method.strip().upper() or "GET"
        if not (url.hostname and method.isalpha()):
            raise ValueError(line)
    except (KeyError, ValueError):
        raise InvalidArguments("Write a request as `POST https://example.com/path`.") from None
    target = f"{url.path or '/'}?{url.query}".removesuffix("?")
    tls = url.scheme == "https"
    return HttpRequest(method, url.hostname, port, target, tls=tls, headers=(), body=no_body)
