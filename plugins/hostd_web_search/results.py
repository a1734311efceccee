"""Parses the search engines' responses. It does no I/O."""

from dataclasses import dataclass
from html.parser import HTMLParser
from urllib.parse import parse_qs, urlsplit

from pydantic import BaseModel, ValidationError

_MAX_TEXT = 500


@dataclass(slots=True)
class Result:
    """One search result. `str()` formats it for the model."""

    url: str
    title: str = ""
    content: str = ""

    def __str__(self) -> str:
        title, url, content = (
            " ".join(text.split()) for text in (self.title, self.url, self.content)
        )
        return "\n".join(filter(None, (title[:_MAX_TEXT], url[:2000], content[:_MAX_TEXT])))


class _SearxngAnswer(BaseModel):
    results: list[dict[str, object]]


def from_searxng(page: str) -> list[Result]:
    """Parse SearXNG's JSON. Raises `ValueError` for anything else."""
    try:
        entries = _SearxngAnswer.model_validate_json(page).results
    except ValidationError:
        raise ValueError("it is not SearXNG's JSON. Check search_url") from None
    fields = (
        [str(entry.get(key) or "") for key in ("url", "title", "content")] for entry in entries
    )
    return [Result(url, title, content) for url, title, content in fields if url]


def from_duckduckgo(page: str) -> list[Result]:
    """Parse DuckDuckGo's HTML. Raises `ValueError` unless it is a page of results."""
    reader = _DuckDuckGoPage()
    reader.feed(page)
    if not reader.results and "no-results" not in page:
        raise ValueError("it is not a page of results, and may be a check for robots")
    # Advertisements lead back to the engine.
    return [result for result in reader.results if "duckduckgo.com/y.js" not in result.url]


class _DuckDuckGoPage(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.results: list[Result] = []
        self._reading: tuple[str, str] | None = None  # a field of the last result, and its tag

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        classes = (attributes.get("class") or "").split()
        if "result__a" in classes:
            link = attributes.get("href") or ""
            self.results.append(Result(parse_qs(urlsplit(link).query).get("uddg", [link])[0]))
            self._reading = "title", tag
        elif "result__snippet" in classes and self.results:
            self._reading = "content", tag

    def handle_endtag(self, tag: str) -> None:
        if self._reading and self._reading[1] == tag:
            self._reading = None

    def handle_data(self, data: str) -> None:
        if self._reading:
            result, field = self.results[-1], self._reading[0]
            setattr(result, field, getattr(result, field) + data)
