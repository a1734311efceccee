import re
from pathlib import Path
from types import SimpleNamespace

from runtime_bridge import ToolOutput, hookimpl


async def test_long_results_of_hooks_share_the_budget_of_overflow_files(desk, monkeypatch):
    @hookimpl
    def lengthen(output):
        return ToolOutput("word " * 20_000)

    monkeypatch.setattr("runtime_bridge._api.spill.MAX_SPILLED_IN_ALL", 150_000)
    desk.host.bridge().add_hooks(SimpleNamespace(hostd_after_call=lengthen))
    await desk.open()
    for _ in range(4):
        result = await desk.shell("true")
    newest = Path(re.search(r"MiB are in (\S+)\]", result["output"])[1])
    assert newest.read_text().startswith("word word")
    assert sum(file.stat().st_size for file in newest.parent.glob("output-*")) <= 150_000
