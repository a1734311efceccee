"""hostd as the conformance suite's client: add the URL, log in when told to, and call each tool."""

import json
import os
import sys
from typing import Any

import httpx2

from ..kit import Daemon
from .servers import Servers

_LOGINS = 3  # as many as a patient person would try


def oauth_settings(scenario: str, url: str) -> dict[str, Any]:
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    settings = {key: given[key] for key in ("client_id", "client_secret") if key in given}
    if "client-credentials" in scenario:
        settings["grant"] = "client_credentials"
    if "cimd" in scenario:  # the suite expects this name, and nobody fetches it
        settings["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
        about = httpx2.URL(url).join("/.well-known/oauth-protected-resource/mcp")
        settings["issuer"] = httpx2.get(about).json()["authorization_servers"][0]  # as docs say
    return settings


def first_fault(servers: Servers) -> str | None:
    status = servers.status("suite")
    if status["state"] != "ready":
        return str(status["error"])
    results = [servers.call(tool["name"], a=2, b=3) for tool in status["tools"]]
    return next((result["output"] for result in results if result["status"] != "completed"), None)


def log_in(daemon: Daemon) -> None:
    """The suite's authorization server approves at once, so this can play the browser."""
    link = daemon.call("mcp.login", name="suite", port=3000)["url"]
    callback_url = httpx2.get(link).headers["location"]
    daemon.call("mcp.finish_login", name="suite", callback_url=callback_url)


def main(url: str) -> str | None:
    with Daemon() as daemon:
        servers = Servers(daemon)
        oauth = oauth_settings(os.environ["MCP_CONFORMANCE_SCENARIO"], url)
        servers.add("suite", url=url, oauth=oauth)
        for _ in range(_LOGINS):
            fault = first_fault(servers)
            if "hostd mcp login" not in (fault or ""):
                return fault
            log_in(daemon)
        return first_fault(servers)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
