"""An ACP agent that does what its prompt says. It imports little, so that it starts at once.

A prompt whose last block is a JSON list is a script. Each step is `[verb, *arguments]`, and the
agent ends by saying a JSON list of what the steps returned. Its one argument is its capabilities.
"""

import json
import os
import sys

CAPABILITIES = json.loads(sys.argv[1])
HEARD = os.environ["HOSTD_HARNESS_HOME"] + "/heard.jsonl"
state = {"session": None, "servers": [], "terminal": None, "ending": {}}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def hear():
    if not (line := sys.stdin.readline()):
        sys.exit()
    with open(HEARD, "a") as heard:  # noqa: PTH123
        heard.write(line)
    return json.loads(line)


def update(kind, fields):
    params = {"sessionId": state["session"], "update": {"sessionUpdate": kind, **fields}}
    send(method="session/update", params=params)


def say(text):
    update("agent_message_chunk", {"content": {"type": "text", "text": text}})


def ask(method, params=(), withdrawn_at=None):
    """`withdrawn_at` is a file. Once that exists, the request is cancelled."""
    known = {"sessionId": state["session"], "terminalId": state["terminal"]}
    send(id="mine", method=method, params=known | dict(params))
    if withdrawn_at:
        run(f"until [ -e {withdrawn_at} ]; do sleep 0.01; done")
        send(method="$/cancel_request", params={"requestId": "mine"})
    while (reply := hear()).get("id") != "mine":
        pass
    state["terminal"] = reply.get("result", {}).get("terminalId", state["terminal"])
    return reply.get("result", reply.get("error"))


def run(line):
    return os.waitstatus_to_exitcode(os.system(f"({line}) > /dev/null 2>&1"))


def relay(message):
    import subprocess

    (server,) = state["servers"]
    env = {variable["name"]: variable["value"] for variable in server["env"]}
    argv = [server["command"], *server["args"]]
    with subprocess.Popen(argv, env=env, stdin=-1, stdout=-1, text=True) as child:
        print(json.dumps(message), file=child.stdin, flush=True)
        return json.loads(child.stdout.readline())


def hold():
    while hear().get("method") != "session/cancel":
        pass
    state["ending"] = {"stopReason": "cancelled"}


VERBS = {
    "update": update,
    "say": say,
    "ask": ask,
    "run": run,
    "relay": relay,
    "hold": hold,
    "end": lambda ending: state.update(ending=ending),
    "print": lambda text: print(text, flush=True),
    "exit": sys.exit,
    "env": os.environ.get,
    "servers": lambda: state["servers"],
}


def prompt(params):
    text = params["prompt"][-1].get("text", "")
    script = json.loads(text) if text.startswith("[[") else [["say", "ok"]]
    state["ending"] = {}
    results = [VERBS[verb](*arguments) for verb, *arguments in script]
    if results := [result for result in results if result is not None]:
        say(json.dumps(results))
    return {"stopReason": "end_turn"} | state["ending"]


def answer(method, params):
    if method == os.environ.get("REFUSE"):
        return {"error": {"code": -32000, "message": "Authentication required"}}
    if method == "initialize":
        return {"result": {"protocolVersion": 1, "agentCapabilities": CAPABILITIES}}
    if method == "session/prompt":
        return {"result": prompt(params)}
    if "mcpServers" in params:
        state.update(
            session=params.get("sessionId", os.urandom(8).hex()), servers=params["mcpServers"]
        )
    if method == "session/load":
        say("replayed")
    return {"result": {"sessionId": state["session"]}}


while True:
    if "id" in (request := hear()):
        send(id=request["id"], **answer(request["method"], request["params"]))
