"""What import-linter cannot see: imports by string, and what an import really loads."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import bayesmodels as bm

BY_STRING = {"importlib", "pkgutil", "runpy", "__import__", "eval", "exec"}


def imports_by_string(source):
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            paths = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            names |= {path.split(".")[0] for path in paths if path != "importlib.metadata"}
        elif isinstance(node, ast.Name):
            names.add(node.id)
    return names & BY_STRING


@pytest.mark.thorough
def test_no_module_is_imported_by_string():
    for path in Path(bm.__file__).parent.rglob("*.py"):
        assert not imports_by_string(path.read_text()), path


@pytest.mark.parametrize(
    "source", ["from importlib import import_module", "import importlib.util", "__import__('pymc')"]
)
def test_an_import_by_string_is_seen(source):
    assert imports_by_string(source)


@pytest.mark.thorough
def test_exact_draws_reach_arviz_without_loading_our_pymc_code():
    code = """
import sys, bayesmodels as bm
clf = bm.GaussianClassifier().fit([[0.0], [1], [3], [5]], [0, 0, 1, 1])
assert "log_scale" in clf.idata_.posterior
assert not {"pytensor", "bayesmodels.pymc.model"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
