"""Run an example as a notebook, and write it out as a page and as a student's copy.

A cell's tags say how it is shown. "solution" folds it away and leaves it out of the student's
copy, "plot" folds its code, and "warns" says that the text after it explains its warning.
"""

import base64
import re
from dataclasses import dataclass, field
from itertools import groupby
from tempfile import TemporaryDirectory

import jupytext
from nbclient import NotebookClient
from nbformat import NotebookNode, v4
from traitlets.config import Config

# A page shows figures and warnings, but no log, progress bar or path.
SETUP = """%matplotlib inline
%config InlineBackend.print_figure_kwargs = {"bbox_inches": "tight", "dpi": 110}
%env TQDM_MININTERVAL=inf
import logging, warnings
logging.disable(logging.INFO)
warnings.formatwarning = lambda text, category, *_, **__: f"{category.__name__}: {text}\\n"
"""
# Only the first build on a machine says this.
COMPILING = re.compile(r"^Compiling the PyMC model.*\n", re.MULTILINE)


class PageError(ValueError):
    """A page would mislead its reader."""


def run(script: str) -> NotebookNode:
    """Run a script's cells in an empty folder, and return them with their output."""
    notebook = jupytext.reads(script, "py:percent")
    notebook.cells.insert(0, v4.new_code_cell(SETUP))
    with TemporaryDirectory() as folder:
        # Kernels that start together could pick the same port, so each has socket files instead.
        config = Config(KernelManager={"transport": "ipc", "ip": f"{folder}/kernel"})
        NotebookClient(notebook, kernel_name="python3", config=config).execute(cwd=folder)
    del notebook.cells[0]
    return notebook


def without_solutions(script: str) -> NotebookNode:
    """Return a script's notebook, with an empty cell in place of each solution."""
    notebook = jupytext.reads(script, "py:percent")
    kept = []
    for is_solution, cells in groupby(notebook.cells, _is_solution):
        kept += [v4.new_code_cell("# Your answer")] if is_solution else cells
    notebook.cells = kept
    return notebook


@dataclass
class Page:
    """The Markdown of a notebook that has run, and the pictures that it links to in `folder`."""

    folder: str
    notebook: NotebookNode
    pictures: dict[str, bytes] = field(default_factory=dict)

    def markdown(self) -> str:
        """Write every cell, and collect the pictures."""
        check_warnings(self.notebook.cells)
        parts = []
        for is_solution, cells in groupby(self.notebook.cells, _is_solution):
            text = "\n\n".join(map(self._cell, cells))
            parts.append(_folded("Solution", "success", text) if is_solution else text)
        return "\n\n".join(parts)

    def _cell(self, cell: NotebookNode) -> str:
        if cell.cell_type == "markdown":
            return cell.source
        code = _fenced("python", cell.source)
        parts = [_folded("The code of this figure", "note", code) if _has(cell, "plot") else code]
        for stream, style in (("stdout", "output"), ("stderr", "said")):
            if text := _printed(cell, stream):
                parts.append(_fenced(f"{{.text .{style} .no-copy}}", text))
        parts += [self._figure(output.data) for output in cell.outputs if _is_figure(output)]
        return "\n\n".join(parts)

    def _figure(self, data: dict[str, str]) -> str:
        if "image/png" not in data:
            player = re.sub(r"<link [^>]+>", "", data["text/html"])  # site.css has its icons
            player = re.sub(r"\n\s*\n", "\n", player.strip())
            return f'<div class="player">\n{player}\n</div>'
        number = len(self.pictures) + 1
        path = f"{self.folder}/figure-{number}.png"
        self.pictures[path] = base64.b64decode(data["image/png"])
        return f"![A figure, which the caption below describes](/{path})"


def check_warnings(cells: list[NotebookNode]) -> None:
    """Refuse a warning that the next text does not explain, and text about one that never came."""
    for cell, following in zip(cells, [*cells[1:], None], strict=True):
        said = _printed(cell, "stderr")
        explained = following and following.cell_type == "markdown" and "warn" in following.source
        if said and not (_has(cell, "warns") and explained):
            raise PageError(f'Mend this warning, or tag its cell "warns" and explain it:\n{said}')
        if _has(cell, "warns") and not said:
            raise PageError(f'This cell is tagged "warns", but is silent:\n{cell.source}')


def check_captions(markdown: str) -> None:
    """Refuse a caption that follows no figure, and a figure that has no caption."""
    paragraphs = ["", *re.split(r"\n\s*\n", markdown.strip()), ""]
    for at, paragraph in enumerate(paragraphs[1:]):
        follows_figure = paragraphs[at].startswith(("![", '<div class="player">'))
        if paragraph.startswith("*Figure") and not follows_figure:
            raise PageError(f"This caption has no figure:\n{paragraph}")
        if follows_figure and not paragraph.startswith("*Figure"):
            raise PageError(f"This figure has no caption:\n{paragraphs[at][:200]}")


def _has(cell: NotebookNode, tag: str) -> bool:
    return tag in cell.metadata.get("tags", [])


def _is_solution(cell: NotebookNode) -> bool:
    return _has(cell, "solution")


def _is_figure(output: NotebookNode) -> bool:
    data = output.get("data", {})
    return "image/png" in data or "anim-controls" in data.get("text/html", "")


def _printed(cell: NotebookNode, stream: str) -> str:
    text = "".join(x.text for x in cell.get("outputs", []) if x.get("name") == stream)
    return COMPILING.sub("", text).lstrip("\r\n").rstrip()


def _fenced(language: str, text: str) -> str:
    return f"```{language}\n{text}\n```"


def _folded(title: str, style: str, text: str) -> str:
    return f'<details class="{style}" markdown>\n<summary>{title}</summary>\n\n{text}\n\n</details>'
