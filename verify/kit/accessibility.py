"""axe-core, for a page that Playwright drives."""

from pathlib import Path

_AXE = Path(__file__).parents[2] / "node_modules" / "axe-core" / "axe.min.js"
_RUN = """
const { violations } = await axe.run({ resultTypes: ["violations"], preload: false, ...options });
return violations
    .filter(({ impact }) => impact === "serious" || impact === "critical")
    .flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`));
"""


def axe_script() -> str:
    """A script for `page.evaluate` that lists the page's serious violations."""
    return f"async (options) => {{ if (!window.axe) {{ {_AXE.read_text()}\n}} {_RUN} }}"


def hover_contrast_script() -> str:
    """As `axe_script`, for contrast alone, as if the pointer were over every element at once."""
    return f"""async () => {{
        const nested = (parent) => [...parent.cssRules ?? []].flatMap((r) => [r, ...nested(r)]);
        const rules = [...document.styleSheets].flatMap(nested)
            .filter((rule) => rule.selectorText?.includes(":hover"));
        const swap = (from, to) => rules.forEach((rule) => {{
            rule.selectorText = rule.selectorText.replaceAll(from, to);
        }});
        swap(":hover", ":defined");
        const found = await ({axe_script()})({{ runOnly: ["color-contrast"] }});
        swap(":defined", ":hover");
        return found.map((fault) => `on hover, ${{fault}}`);
    }}"""
