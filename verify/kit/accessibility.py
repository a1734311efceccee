"""axe-core, for a page that Playwright drives."""

from pathlib import Path

_AXE = Path(__file__).parents[2] / "node_modules" / "axe-core" / "axe.min.js"
_RUN = """
const { violations } = await axe.run({ resultTypes: ["violations"], preload: false });
return violations
    .filter(({ impact }) => impact === "serious" || impact === "critical")
    .flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`));
"""


def axe_script() -> str:
    """A script for `page.evaluate` that lists the page's serious violations."""
    return f"async () => {{ if (!window.axe) {{ {_AXE.read_text()}\n}} {_RUN} }}"
