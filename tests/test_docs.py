"""The code in the README and the docs runs, and prints what they show.

Output must match to the digit, unless a comment before its block allows for Monte Carlo error:
``<!-- sampled: within 0.02 -->``. A block that should warn says of what: ``<!-- warns: text -->``.
One that needs a function which ArviZ 0 lacks names it first: ``<!-- needs: az.psense -->``.
"""

import pkgutil
import re
from contextlib import nullcontext
from pathlib import Path

import pytest

import bayesmodels as bm
from bayesmodels._compat import arviz

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"(?:<!-- needs: az\.(\w+) -->\n)?"
    r"(?:<!-- sampled: within (\S+) -->\n)?(?:<!-- warns: ([^\n]+) -->\n)?"
    r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?",
    re.DOTALL,
)


def words(text):
    return [float(word) if re.fullmatch(r"-?\d+\.\d+", word) else word for word in text.split()]


def pages_with_code():
    for page in PAGES:
        if "```python" in page.read_text():
            marks = [pytest.mark.compiles("docs")] * (page.name == "pymc.md")
            yield pytest.param(page, id=page.name, marks=marks)


@pytest.mark.parametrize("page", list(pages_with_code()))
@pytest.mark.thorough(but=1)
def test_a_page(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for needed, error, warning, code, shown in BLOCK.findall(page.read_text()):
        if needed and arviz().__version__.startswith("0."):
            continue
        with pytest.warns(bm.BayesModelsWarning, match=warning) if warning else nullcontext():
            exec(compile(code, page.name, "exec"), namespace)
        printed = words(capsys.readouterr().out)
        assert printed == pytest.approx(words(shown), abs=float(error or 0))


def test_the_gallery_has_every_plot():
    gallery = (ROOT / "examples" / "gallery.py").read_text()
    assert set(re.findall(r"plots\.(\w+)\(", gallery)) == set(bm.plots.__all__)


def test_the_map_of_the_code_names_what_is_there():
    page = (ROOT / "docs" / "contributing.md").read_text()
    named = re.findall(r"`(?:\w+\.)?(\w+)` in `([\w/]+\.py)`", page)
    assert len(named) > 10
    for name, path in named:
        source = (ROOT / ("" if path.startswith("tests") else "bayesmodels") / path).read_text()
        assert re.search(rf"(def |class |\n){name}\b", source), (name, path)


def test_no_module_hides_a_public_name():
    """Its API page would then be that of the module."""
    paths = re.findall(r"^::: (\S+)", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE)
    paths.remove("bayesmodels.plots")
    paths += [f"bayesmodels.plots.{name}" for name in bm.plots.__all__]
    assert [path for path in paths if not callable(pkgutil.resolve_name(path))] == []
