"""The code in the README and the docs runs, and prints what they show."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)


def words(text):
    return [float(word) if re.fullmatch(r"-?\d+\.\d+", word) else word for word in text.split()]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_a_page(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for code, shown in BLOCK.findall(page.read_text()):
        exec(compile(code, page.name, "exec"), namespace)
        # Draws differ between stacks. Their errors here are below 0.005, and rounding adds as much.
        assert words(capsys.readouterr().out) == pytest.approx(words(shown), abs=0.021)
    plt.close("all")
