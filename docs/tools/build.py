"""Build the manual into site/: gather and check its pages, run Zensical, and typeset the formulas.

python docs/tools/build.py
"""

import html
import os
import posixpath
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jupytext
import notebooks
import reference
from joblib import Memory, Parallel, delayed
from latex2mathml.converter import convert

ROOT = Path(__file__).parents[2]
PAGES = ROOT / "build" / "docs"  # as in zensical.toml
FROM_THE_ROOT = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
LINK = re.compile(r"(?<=\]\()(?!\w+:)[\w./-]+\.\w+(?=[#)])")
SAMPLES = re.compile(r"import pymc")
FORMULA = re.compile(r'<(span|div) class="arithmatex">(.*?)</\1>', re.DOTALL)
# The converter takes "log" for a letter, and leaves no space between it and a term beside it.
TERM = "(?:mi|mn|msub|msup|msubsup|mrow|mover|mfrac)"
BEFORE_LOG = re.compile(rf"</{TERM}>(?=<mi>log</mi>)")
AFTER_LOG = re.compile(rf"<mi>log</mi>(?=<(?:{TERM}|mo>det)\b)")


def main() -> None:
    """Build the site, and fail on any broken link."""
    shutil.rmtree(PAGES, ignore_errors=True)
    shutil.copytree(ROOT / "docs", PAGES, ignore=shutil.ignore_patterns("tools"))
    for path, content in _contents().items():
        (PAGES / path).parent.mkdir(parents=True, exist_ok=True)
        content = _checked(content, path) if path.endswith(".md") else content
        (PAGES / path).write_bytes(content.encode() if isinstance(content, str) else content)
    command = [sys.executable, "-m", "zensical", "build", "--clean", "--strict"]
    subprocess.run(command, cwd=ROOT, check=True)
    for page in (ROOT / "site").rglob("*.html"):
        page.write_text(_typeset(page.read_text()))


def _contents() -> dict[str, Any]:
    """Return the manual, the README, the changelog, the examples, the gallery and the API pages."""
    made = {page.name: page.read_text() for page in ROOT.glob("docs/*.md")}
    made |= {page: (ROOT / source).read_text() for source, page in FROM_THE_ROOT.items()}
    made |= _examples()
    gallery = made["examples/gallery.md"]
    examples = reference.plot_examples(gallery)
    for entries in reference.sections(made["api.md"]).values():
        made |= {entry.page: entry.markdown(examples) for entry in entries}
    return made | {
        "gallery.md": reference.thumbnails(gallery),
        "api.md": reference.index(made["api.md"]),
    }


def _checked(markdown: str, path: str) -> str:
    """Check the captions, and turn links within the repository into links within the site."""
    try:
        notebooks.check_captions(markdown)
    except notebooks.PageError as error:
        sys.exit(f"{path}: {error}")
    return LINK.sub(lambda link: _on_site(link[0], path), markdown)


def _typeset(content: str) -> str:
    """Mark the captions, and turn TeX into MathML, which needs no network."""
    content = content.replace("<p><em>Figure", '<p class="caption"><em>Figure')
    return FORMULA.sub(_mathml, content)


def _examples() -> Iterator[tuple[str, Any]]:
    """Run every example, and yield the paths and contents of its page, pictures and downloads."""
    scripts = {path.stem: path.read_text() for path in sorted(ROOT.glob("examples/*.py"))}
    # The cache would not notice a change to the package, so it is only for work on the prose.
    cache = Memory(ROOT / "build" / "output" if os.environ.get("KEEP_OUTPUT") else None, verbose=0)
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
            sys.exit(f"examples/{name}.py: {error}")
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


if __name__ == "__main__":
    main()
