"""Steps of the site's build: add the pages from outside docs/, check them, and typeset them."""

import html
import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jupytext
import notebooks
import reference
from joblib import Memory, Parallel, delayed
from latex2mathml.converter import convert
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
API = ROOT / "docs" / "api.md"
FROM_THE_ROOT = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
LINK = re.compile(r"(?<=\]\()(?!\w+:)[\w./-]+\.\w+(?=[#)])")
SAMPLES = re.compile(r"import pymc")
FORMULA = re.compile(r'<(span|div) class="arithmatex">(.*?)</\1>', re.DOTALL)
# The converter takes "log" for a letter, and leaves no space between it and a term beside it.
TERM = "(?:mi|mn|msub|msup|msubsup|mrow|mover|mfrac)"
BEFORE_LOG = re.compile(rf"</{TERM}>(?=<mi>log</mi>)")
AFTER_LOG = re.compile(rf"<mi>log</mi>(?=<(?:{TERM}|mo>det)\b)")


def on_config(config: Any) -> None:
    """List every public name in the navigation, as its last tab."""
    pages = [
        {heading: [{entry.name: entry.page} for entry in entries]}
        for heading, entries in reference.sections(API.read_text()).items()
    ]
    config.nav.append({"API": [{"All names": "api.md"}, *pages]})


def on_files(files: Files, *, config: Any) -> Files:
    """Add the README, the changelog, the examples, the gallery and the API pages."""
    made = {page: (ROOT / source).read_text() for source, page in FROM_THE_ROOT.items()}
    made |= _examples()
    gallery = made["examples/gallery.md"]
    made["gallery.md"] = reference.thumbnails(gallery)
    examples = reference.plot_examples(gallery)
    for entries in reference.sections(API.read_text()).values():
        made |= {entry.page: entry.markdown(examples) for entry in entries}
    for path, content in made.items():
        files.append(File.generated(config, path, content=content))
    return files


def on_page_markdown(markdown: str, *, page: Any, **_: Any) -> str:
    """Check the captions, and turn links within the repository into links within the site."""
    path = page.file.src_uri
    try:
        notebooks.check_captions(markdown)
    except notebooks.PageError as error:
        raise PluginError(f"{path}: {error}") from None
    if path == "api.md":
        markdown = reference.index(markdown)
    return LINK.sub(lambda link: _on_site(link[0], path), markdown)


def on_page_content(content: str, **_: Any) -> str:
    """Turn TeX into MathML, which needs no network, and keep code out of the search's excerpts."""
    content = re.sub(r"<(pre|script|style)\b", r"<\1 data-search-exclude", content)
    content = content.replace("<p><em>Figure", '<p class="caption"><em>Figure')
    return FORMULA.sub(_mathml, content)


def _examples() -> Iterator[tuple[str, Any]]:
    """Run every example, and yield the paths and contents of its page, pictures and downloads."""
    scripts = {path.stem: path.read_text() for path in sorted(ROOT.glob("examples/*.py"))}
    # The cache would not notice a change to the package, so it is only for work on the prose.
    cache = Memory(ROOT / ".cache" if os.environ.get("KEEP_OUTPUT") else None, verbose=0)
    # Those that sample are the longest, so they start first and no core is left waiting for them.
    order = sorted(scripts, key=lambda name: not SAMPLES.search(scripts[name]))
    run = delayed(cache.cache(notebooks.run))
    runs = Parallel(-1, prefer="threads")(run(scripts[name]) for name in order)
    for name, notebook in zip(order, runs, strict=True):
        script = scripts[name]
        page = notebooks.Page(f"examples/{name}", notebook)
        downloads = _downloads(name, script)
        try:
            markdown = page.markdown()
        except notebooks.PageError as error:
            raise PluginError(f"examples/{name}.py: {error}") from None
        links = [f"[{title}]({path}){{download}}" for title, (path, _) in downloads.items()]
        title, rest = markdown.split("\n", 1)
        yield (
            f"examples/{name}.md",
            f"{title}\n\nDownload: {' · '.join(links)}\n{{.downloads}}\n{rest}",
        )
        yield from page.pictures.items()
        yield from ((f"examples/{path}", content) for path, content in downloads.values())


def _downloads(name: str, script: str) -> dict[str, tuple[str, str]]:
    """Return the path and the content of each form of an example, by its title."""
    whole = jupytext.writes(jupytext.reads(script, "py:percent"), "ipynb")
    forms = {"notebook": (f"{name}/{name}.ipynb", whole), "script": (f"{name}/{name}.py", script)}
    if '"solution"' in script:
        student = jupytext.writes(notebooks.without_solutions(script), "ipynb")
        forms["notebook without solutions"] = (f"{name}/{name}_student.ipynb", student)
    return forms


def _on_site(link: str, page: str) -> str:
    """Follow a link from where the page's source lies, and return the way there on the site."""
    folder = posixpath.dirname(page)
    outside_docs = page in FROM_THE_ROOT.values() or folder == "examples"
    source = posixpath.join("/" if outside_docs else "/docs", folder)
    target = posixpath.normpath(posixpath.join(source, link)).removeprefix("/")
    target = re.sub(r"^(examples/\w+)\.py$", r"\1.md", target)
    target = FROM_THE_ROOT.get(target, target.removeprefix("docs/"))
    return posixpath.relpath(target, folder or ".")


def _mathml(match: re.Match[str]) -> str:
    tag, tex = match.groups()
    formula = convert(html.unescape(tex), display="block" if tag == "div" else "inline")
    formula = formula.replace("<mi>&#x0007E;</mi>", "<mo>&#x223C;</mo>")
    for cramped in (BEFORE_LOG, AFTER_LOG):
        formula = cramped.sub(r'\g<0><mspace width="0.17em"/>', formula)
    return f'<{tag} class="formula">{formula}</{tag}>'
