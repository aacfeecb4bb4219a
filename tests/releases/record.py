"""Record what a release answers. Run it once for each release, against a checkout of it.

    PYTHONPATH=CHECKOUT python tests/releases/record.py

Each program runs under many seeds. An answer that varies gets its Monte Carlo mean and spread.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import programs
import surface

import bayesmodels as bm

SEEDS = 30


def across_seeds(runs):
    """Return each answer under the first seed, with its mean and spread if the seed matters."""
    recorded = {}
    for name, first in runs[0].items():
        values = np.array([run[name] for run in runs])
        recorded[name] = {"value": first.tolist()}
        if first.dtype.kind != "f":
            recorded[name] |= {"sampled": True} if (values != first).any() else {}
        elif not np.allclose(values, first, rtol=1e-12, atol=0, equal_nan=True):
            recorded[name] |= {
                "mean": values.mean(0).tolist(),
                "sd": values.std(0, ddof=1).tolist(),
            }
    return recorded


def record(name, folder):
    fresh, advised, continued, reloaded = [], [], [], []
    file = folder / f"{name}.nc"
    for seed in reversed(range(SEEDS)):  # so that the file of seed 0 is the one that stays
        estimator = programs.fitted(name, seed)
        estimator.save(file)
        fresh.insert(0, programs.answers(estimator, seed))
        advised.insert(0, programs.advice(estimator) if name in programs.ADVISED else {})
        continued.insert(0, programs.answers_after_more_rows(estimator, seed))
        reloaded.insert(0, programs.answers_after_more_rows(bm.load(file), seed))
    stages = {
        "fit": fresh,
        "advice": advised,
        "partial_fit": continued,
        "partial_fit after load": reloaded,
    }
    return {stage: across_seeds(runs) for stage, runs in stages.items()}


def write(path, tree):
    """Write JSON with one answer on each line, so that a difference can be read."""
    sections = []
    for section, entries in tree.items():
        lines = [f"  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items()]
        sections.append(f" {json.dumps(section)}: {{\n" + ",\n".join(lines) + "\n }")
    path.write_text("{\n" + ",\n".join(sections) + "\n}\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", bm.BayesModelsWarning)
    folder = Path(__file__).parent / bm.__version__
    folder.mkdir()
    paths = surface.public_paths(Path(bm.__file__).parents[1] / "docs" / "api.md")
    write(folder / "surface.json", {path: surface.describe(path) for path in paths})
    functions = programs.results_of_functions()
    write(folder / "functions.json", {x: across_seeds([run]) for x, run in functions.items()})
    for name in programs.NAMES:
        print(name, flush=True)
        write(folder / f"{name}.json", record(name, folder))
