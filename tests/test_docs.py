"""The manual names only what exists, and every method."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text() for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))}


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text().lower())
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_every_link_leads_somewhere():
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / file if file else page
            assert target.exists(), page.name
            assert not anchor or anchor in anchors(target), page.name


def test_every_command_and_option_exists():
    options = {}
    for block in re.split(r"(?m)^hostd ", (ROOT / "tests/api/cli.txt").read_text())[1:]:
        options.setdefault(block.split()[0], {"--help"}).update(block.split())
    for page, text in PAGES.items():
        for command, rest in re.findall(r"(?m)(?:^|`|\| )hostd ([a-z]+)([^`|#\n]*)", code_of(text)):
            assert command in options, page.name
            used = re.findall(r"(?<= )--[a-z-]+", rest.partition(" -- ")[0])
            assert set(used) <= options[command], (page.name, command)


def code_of(text):
    return "\n".join(re.findall(r"(?s)```sh\n.*?```|`[^`\n]+`", text))


def test_every_method_is_described():
    methods = re.findall(r"(?m)^\w+\.\w+", (ROOT / "tests/api/rpc.txt").read_text())
    assert [name for name in methods if not any(name in text for text in PAGES.values())] == []


def test_no_table_describes_a_name_twice():
    for page, text in PAGES.items():
        for table in re.findall(r"(?m)(?:^\|.*\n)+", text):
            names = re.findall(r"(?m)^\| (`[^|]+`) \|", table)
            assert sorted(names) == sorted(set(names)), page.name
