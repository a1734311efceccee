"""A quick stdio server with the habits of real ones. Its argument is a JSON object that picks them.

Its start and each message that it gets are appended to the file `journal`.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

habits = json.loads(sys.argv[1])
tools = habits.get("tools", ["echo", "pid", "env", "reply", "exit", "hang", "grow", "roots"])
asking = []


def note(entry):
    with Path(habits["journal"]).open("a") as journal:
        journal.write(json.dumps(entry) + "\n")


def send(**message):
    sys.stdout.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
    sys.stdout.flush()


def say(request_id, text):
    send(id=request_id, result={"content": [{"type": "text", "text": text}]})


def leave_a_grandchild():
    import subprocess

    ignoring = "import signal, time; signal.signal(15, signal.SIG_IGN); print(); time.sleep(300)"
    child = subprocess.Popen([sys.executable, "-IS", "-c", ignoring], start_new_session=True)
    note({"method": "grandchild", "pid": child.pid})


def fetch(url):
    import urllib.request  # here, since it would double the time of each start

    return urllib.request.urlopen(url, timeout=20).status


def attempt(action):
    try:
        return str(action())
    except OSError as error:
        return f"refused: {error}"


def call(request_id, name, arguments, meta):
    answers = {
        "pid": os.getpid,
        "env": lambda: json.dumps({"env": dict(os.environ), "argv": sys.argv[2:]}),
        "big": lambda: "HEAD" + "x" * arguments["size"] + "TAIL",
        "fetch": lambda: fetch(arguments["url"]),
        "read": lambda: Path(arguments["path"]).read_text(),
    }
    if name in answers:
        say(request_id, attempt(answers[name]))
    elif name == "reply":
        send(id=request_id, **arguments)
    elif name == "exit":
        if arguments.get("grandchild"):
            leave_a_grandchild()
        sys.exit("Error: it broke")
    elif name == "hang":
        progress = {"progressToken": meta["progressToken"], "progress": 1, "total": 2}
        send(method="notifications/progress", params=progress | {"message": "halfway"})
    elif name == "grow":
        tools[:] = arguments["tools"]
        say(request_id, "grown")
        send(method="notifications/tools/list_changed")
    elif name == "elicit" and habits.get("modern"):
        request = {"method": "elicitation/create", "params": arguments}
        send(
            id=request_id, result={"resultType": "input_required", "inputRequests": {"q": request}}
        )
    elif name == "elicit":
        asking.append(request_id)
        send(id="elicit", method="elicitation/create", params=arguments)
    elif name == "roots":
        asking.append(request_id)
        send(id="roots", method="roots/list")
    else:
        say(request_id, f"{name} got {json.dumps(arguments)}")


def page(cursor):
    """`cursors` are the second page's and so on. One too many leads back to the first."""
    cursors = [None, *habits.get("cursors", map(str, range(20, len(tools), 20))), None]
    number = cursors.index(cursor)
    start = number * 20 if number * 20 < len(tools) else 0
    described = [
        {"name": tool, "inputSchema": {"type": "object"}} if isinstance(tool, str) else tool
        for tool in tools[start : start + 20]
    ]
    return {"tools": described, "nextCursor": cursors[start // 20 + 1]}


def answer(message):
    method, params = message.get("method"), message.get("params") or {}
    capabilities = {"tools": {"listChanged": bool(habits.get("listens"))}}
    result = {"capabilities": capabilities, "serverInfo": {"name": "odd", "version": "1"}}
    result |= {"instructions": habits.get("instructions")}
    modern = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    if method == "initialize" and not habits.get("modern"):
        version = habits.get("version", params["protocolVersion"])
        send(id=message["id"], result=result | {"protocolVersion": version})
    elif method == "server/discover" and habits.get("modern"):
        send(id=message["id"], result=result | modern | {"supportedVersions": ["2026-07-28"]})
    elif method == "tools/list":
        send(id=message["id"], result=page(params.get("cursor")) | modern)
    elif "inputResponses" in params:
        text = json.dumps({"result": params["inputResponses"]["q"]})
        send(id=message["id"], result=modern | {"content": [{"type": "text", "text": text}]})
    elif method == "tools/call":
        call(message["id"], params["name"], params.get("arguments"), params.get("_meta"))
    elif method == "subscriptions/listen" and habits.pop("busy_at_first", False):
        send(id=message["id"], error={"code": -32603, "message": "try later"})
    elif method == "subscriptions/listen":  # acknowledged, then ended as a proxy might
        meta = {"_meta": {"io.modelcontextprotocol/subscriptionId": message["id"]}}
        honoured = meta | {"notifications": params["notifications"]}
        send(method="notifications/subscriptions/acknowledged", params=honoured)
        send(id=message["id"], result=meta | {"resultType": "complete"})
        tools.append(f"added_{len(tools)}")
    elif method is None:
        say(asking.pop(), json.dumps({"cwd": str(Path.cwd()), **message}))
    elif "id" in message:
        send(id=message["id"], error={"code": -32601, "message": "no such method"})


note({"method": "start", "pid": os.getpid()})
if habits.get("stubborn"):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    leave_a_grandchild()
if habits.get("noisy"):
    print("Welcome to odd {v1}\n", flush=True)
    sys.stderr.write(("noise " * 20 + "\n") * 90_000 + f"token {os.environ.get('API_TOKEN')}\n")
if habits.get("once") and Path(habits["journal"]).read_text().count('"start"') > 1:
    sys.exit("Error: not again")
while habits.get("gate") and not Path(habits["gate"]).exists():
    time.sleep(0.01)
for line in sys.stdin:
    note(message := json.loads(line))
    if not habits.get("stubborn"):
        answer(message)
if habits.get("stubborn"):
    time.sleep(300)
