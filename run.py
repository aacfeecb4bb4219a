"""Set up a virtual environment in this folder, then run the main example or the tests in it.

python run.py example
python run.py test [pytest's options]

The quick tests take a few minutes. Add `-m thorough` for their other cases, or `-m slow` for the
long simulations and the other PyMC models.
"""

from __future__ import annotations

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
# Tests that compile the same PyMC model stay in one process, so that it is compiled once.
PARALLEL = ["--numprocesses=2", "--dist=loadgroup", "--no-loadscope-reorder"]
TASKS = {
    "example": (".", ["examples/compare_decisions.py"]),
    "test": (".[dask,test]", ["-m", "pytest", *PARALLEL, "-m", "not slow and not thorough"]),
}


def main() -> int:
    """Run the task that the first argument names."""
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("bayesmodels needs Python 3.11 or later.")
    requirement, arguments = TASKS[sys.argv[1]]
    folder = ROOT / f".venv-{sys.version_info.major}.{sys.version_info.minor}"
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")
    environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ}  # small matrices, parallel processes
    command = [python, *arguments, *sys.argv[2:]]
    stamp = folder / f"installed-for-{sys.argv[1]}.toml"
    return install(python, requirement, stamp) or subprocess.call(
        command, cwd=ROOT, env=environment
    )


def install(python: Path, requirement: str, stamp: Path) -> int:
    """Install, unless `stamp` shows that it was done for today's pyproject.toml."""
    project = (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == project:
        return 0
    print(f"Installing into {stamp.parent.name}, which takes a few minutes.", flush=True)
    command = [python, "-m", "pip", "install", "--quiet", "--editable", requirement]
    if not (status := subprocess.call(command, cwd=ROOT)):
        stamp.write_bytes(project)
    return status


if __name__ == "__main__":
    sys.exit(main())
