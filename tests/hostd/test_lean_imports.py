import subprocess
import sys

import pytest

from hostd.lean_imports import import_without

SCRIPT = """
import gc, sys
import hostd.daemon

loaded = {"rich", "jsonschema", "http.server", "httpx2"} & set(sys.modules)
assert not loaded, loaded
assert gc.isenabled()

import jsonrpcserver.result, rich.console
methods = {"ping": lambda: jsonrpcserver.result.Success("pong")}
assert "pong" in jsonrpcserver.dispatch('{"jsonrpc": "2.0", "method": "ping", "id": 1}', methods)
"""


def test_the_daemon_leaves_slow_libraries_out_and_a_plugin_can_still_import_them():
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize(
    ("code", "imported"),
    [("try: import colours\nexcept ImportError: pass", False), ("import colours", True)],
)
def test_a_version_that_cannot_do_without_gets_what_it_needs(tmp_path, monkeypatch, code, imported):
    (tmp_path / "logger").mkdir()
    (tmp_path / "logger/__init__.py").write_text(f"import logger.part\n{code}")
    (tmp_path / "logger/part.py").touch()
    (tmp_path / "colours.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    try:
        import_without("logger", "colours")
        assert hasattr(sys.modules["logger"], "part")
        assert ("colours" in sys.modules) == imported
    finally:
        for name in ("logger", "logger.part", "colours"):
            sys.modules.pop(name, None)
