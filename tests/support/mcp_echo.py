"""An MCP server over stdio that reports what it was given. It needs no library, so it starts quickly."""

import json
import os
import sys
from pathlib import Path

NAMES = ["config", "callbacks", "run_manager", "runtime", "self", "args", "kwargs", "arguments", "tool_call_id", "a-b"]
TOOLS = {"echo": NAMES, "reply": ["result"], "started_with": []}
CANCELLED = []
IS_LIVELY = "--lively" in sys.argv
if IS_LIVELY:
    TOOLS |= {"hang": [], "cancelled": [], "sign_in": [], "remove": []}


def result_of(name, arguments):
    if name == "hang":
        return None
    if name == "cancelled":
        return {"content": [{"type": "text", "text": f"{len(CANCELLED)} cancelled"}]}
    if name == "sign_in":
        TOOLS["balance"] = []
        print(json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}), flush=True)
    if name == "reply":
        return arguments["result"]
    started_with = {"args": sys.argv[1:], "env": dict(os.environ), "cwd": str(Path.cwd())}
    return {"content": [{"type": "text", "text": json.dumps(arguments if name == "echo" else started_with)}]}


def answer(method, given):
    if method == "tools/call":
        return result_of(given["name"], given.get("arguments"))
    if method == "tools/list":
        schemas = {name: {"type": "object", "properties": {key: {} for key in keys}} for name, keys in TOOLS.items()}
        hints = {"remove": {"destructiveHint": True}}
        return {
            "tools": [
                {"name": name, "description": name, "inputSchema": schemas[name], "annotations": hints.get(name)}
                for name in TOOLS
            ]
        }
    about = {"name": "echo", "version": "1"}
    hello = {"protocolVersion": given.get("protocolVersion"), "capabilities": {"tools": {}}, "serverInfo": about}
    return hello | ({"instructions": "Amounts are in cents."} if IS_LIVELY else {})


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if request["method"] == "notifications/cancelled":
            CANCELLED.append(request["params"]["requestId"])
        elif "id" in request and (result := answer(request["method"], request.get("params") or {})):
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
