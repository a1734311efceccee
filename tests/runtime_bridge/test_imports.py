import subprocess
import sys

import runtime_bridge


def test_importing_the_package_loads_nothing_else():
    code = "import runtime_bridge, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in loaded if name.startswith(("runtime_bridge.", "asyncio"))] == []


def test_a_star_import_gives_the_public_names_and_no_others():
    names = {}
    exec("from runtime_bridge import *", names)
    assert (
        names.keys() - {"__builtins__"} == set(runtime_bridge.__all__) <= set(dir(runtime_bridge))
    )
    assert not hasattr(runtime_bridge, "Scope")
