"""The site's build refuses a page that would mislead, and a student's notebook has no answers."""

import re
from pathlib import Path

import jupytext
import pytest
from nbformat import v4
from notebooks import Page, PageError, check_captions, without_solutions

LESSONS = sorted((Path(__file__).parents[1] / "examples").glob("[0-9][0-9]_*.py"))
PICTURE = v4.new_output("display_data", {"image/png": "AAAA"})
WARNING = v4.new_output("stream", name="stderr", text="SamplingWarning: unreliable\n")


def page(outputs, text, tags=()):
    code = v4.new_code_cell("fit()", outputs=outputs, metadata={"tags": list(tags)})
    notebook = v4.new_notebook(cells=[code, v4.new_markdown_cell(text)])
    markdown = Page("here", notebook).markdown()
    check_captions(markdown)
    return markdown


def test_a_caption_and_its_figure_need_each_other():
    assert "(/here/figure-1.png)" in page([PICTURE], "*Figure 1. A line.*")
    with pytest.raises(PageError, match="has no figure"):
        page([], "*Figure 1. A line.*")
    with pytest.raises(PageError, match="has no caption"):
        page([PICTURE], "On to the next thing.")


def test_a_warning_and_its_explanation_need_each_other():
    assert "unreliable" in page([WARNING], "It warns of too few draws.", ["warns"])
    with pytest.raises(PageError, match="unreliable"):
        page([WARNING], "It warns of too few draws.")
    with pytest.raises(PageError, match="unreliable"):
        page([WARNING], "On to the next thing.", ["warns"])
    with pytest.raises(PageError, match="silent"):
        page([], "It warns of too few draws.", ["warns"])


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_a_student_gets_three_exercises_and_no_solution(lesson):
    cells = [cell.source for cell in without_solutions(lesson.read_text()).cells]
    text = "\n".join(cells)
    assert len(re.findall(r"^### Exercise \d", text, re.MULTILINE)) == 3
    assert cells.count("# Your answer") == 3
    whole = jupytext.read(lesson).cells
    solutions = [cell.source for cell in whole if "solution" in cell.metadata.get("tags", [])]
    assert not set(solutions) & set(cells)
