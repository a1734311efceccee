import subprocess
import sys

SCRIPT = """
import gc, sys
import hostd.daemon

loaded = {"rich", "jsonschema", "http.server", "httpx2"} & set(sys.modules)
assert not loaded, loaded
assert gc.isenabled()

import jsonrpcserver, rich.console
assert "pong" in jsonrpcserver.dispatch(
    '{"jsonrpc": "2.0", "method": "ping", "id": 1}', {"ping": lambda: jsonrpcserver.Success("pong")}
)
"""


def test_the_daemon_leaves_slow_libraries_out_and_a_plugin_can_still_import_them():
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
