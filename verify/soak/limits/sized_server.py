"""An MCP server with so many tools. Each answers with a line of the size that it is asked for."""

import base64
import json
import sys
import time
from typing import Any


def result_of(method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "sized", "version": "1"}}
        time.sleep(int(sys.argv[2]))
        return about | {"protocolVersion": params["protocolVersion"]}
    if method == "tools/list":
        names = (f"t{number}" for number in range(int(sys.argv[1])))
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}
    time.sleep(params.get("arguments", {}).get("seconds", 0))
    sizes = params.get("arguments", {}).get("images", [])
    images = (base64.b64encode(b"\x89PNG\r\n\x1a\n".ljust(size)).decode() for size in sizes)
    content = [{"type": "image", "mimeType": "image/png", "data": data} for data in images]
    return {"content": [{"type": "text", "text": "PADDING"}, *content]}


def main() -> None:
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            params = message.get("params", {})
            result = result_of(message["method"], params)
            line = json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result})
            missing = max(params.get("arguments", {}).get("bytes", 0) - len(line), 0)
            print(line.replace("PADDING", "PADDING" + "x" * missing), flush=True)


if __name__ == "__main__":
    main()
