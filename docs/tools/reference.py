"""One page for each name in docs/api.md, and the gallery's thumbnails that lead to them."""

import inspect
import pkgutil
import re
from collections.abc import Iterator
from dataclasses import dataclass

from bayesmodels import plots

ENTRY = re.compile(r"^::: (\S+)\n((?:    .*\n)*)", re.MULTILINE)


@dataclass(frozen=True)
class Entry:
    """A public name, with its options for mkdocstrings."""

    path: str
    options: str = ""

    @property
    def name(self) -> str:
        """What a user writes after ``bm.``, or the bare name of a result's class."""
        parts = self.path.split(".")[1:]
        return ".".join(parts) if len(parts) <= 2 else parts[-1]

    @property
    def page(self) -> str:
        """The page's path. The whole name keeps `roc` and `Roc` apart on any disk."""
        return f"api/{self.path.removeprefix('bayesmodels.')}.md"

    def markdown(self, examples: dict[str, str]) -> str:
        """Write the page, which for a plot ends with its example from the gallery."""
        text = f"---\ntitle: {self.name}\n---\n\n::: {self.path}\n{self.options}"
        if self.name in examples:
            text += "\n## In the gallery\n\n[The gallery's script](/examples/gallery.py) fits "
            text += f"the models that this example uses.\n\n{examples[self.name]}"
        return text

    def row(self) -> str:
        """Write a line of the index."""
        summary = inspect.getdoc(pkgutil.resolve_name(self.path)).splitlines()[0]
        return f"- [`{self.name}`]({self.page}): {summary}\n"


def sections(api: str) -> dict[str, list[Entry]]:
    """Return the names under each heading of the API page."""
    return {
        heading: [entry for found in ENTRY.finditer(text) for entry in _entries(found)]
        for heading, text in _split(api, "##")
    }


def index(api: str) -> str:
    """Return the API page with a link in place of each name."""
    return ENTRY.sub(lambda found: "".join(entry.row() for entry in _entries(found)), api)


def plot_examples(gallery: str) -> dict[str, str]:
    """Return the code, figure and caption of each plot on the gallery's page."""
    return {name: text for _, group in _split(gallery, "##") for name, text in _plots(group)}


def thumbnails(gallery: str) -> str:
    """Write a page that shows every plot in small."""
    parts = [
        "# Gallery",
        "Each picture leads to its function's page, with its code and how to read it. "
        "[One script](/examples/gallery.py) draws them all.",
    ]
    for heading, group in _split(gallery, "##"):
        cards = "\n".join(_card(name, text) for name, text in _plots(group))
        parts += [f"## {heading}", f'<div class="thumbnails" markdown>\n{cards}\n</div>']
    return "\n\n".join(parts)


def _card(name: str, example: str) -> str:
    (picture,) = re.findall(r"\]\((\S+\.png)\)", example)
    return f"[![]({picture}) `{name.removeprefix('plots.')}`](api/{name}.md)"


def _entries(found: re.Match[str]) -> list[Entry]:
    path, options = found.groups()
    if path == plots.__name__:
        return [Entry(f"{path}.{name}") for name in sorted(plots.__all__)]
    return [Entry(path, options)]


def _plots(group: str) -> Iterator[tuple[str, str]]:
    return ((f"plots.{name.strip('`')}", text) for name, text in _split(group, "###"))


def _split(markdown: str, level: str) -> Iterator[tuple[str, str]]:
    """Yield each heading of one level, with the text under it."""
    _, *parts = re.split(rf"^{level} (.+)\n", markdown, flags=re.MULTILINE)
    return zip(parts[::2], parts[1::2], strict=True)
