"""Record a release: its saved files with their answers, and its manual's code as programs.

Run it once for each release, against a checkout of it.

    PYTHONPATH=CHECKOUT python tests/releases/record.py

Each model is fitted under many seeds. An answer that varies gets its Monte Carlo mean and spread.
"""

import json
import re
import warnings
from pathlib import Path

import numpy as np
import programs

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
    fresh, advised, reloaded = [], [], []
    file = folder / f"{name}.nc"
    for seed in reversed(range(SEEDS)):  # so that the file of seed 0 is the one that stays
        estimator = programs.fitted(name, seed)
        estimator.save(file, include_rows=True)
        fresh.insert(0, programs.answers(estimator, seed))
        advised.insert(0, programs.advice(estimator) if name in programs.ADVISED else {})
        reloaded.insert(0, programs.answers_after_more_rows(bm.load(file), seed))
    stages = {"fit": fresh, "advice": advised, "partial_fit after load": reloaded}
    return {stage: across_seeds(runs) for stage, runs in stages.items()}


def write(path, tree):
    """Write JSON with one answer on each line, so that a difference can be read."""
    sections = []
    for section, entries in tree.items():
        lines = [f"  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items()]
        sections.append(f" {json.dumps(section)}: {{\n" + ",\n".join(lines) + "\n }")
    path.write_text("{\n" + ",\n".join(sections) + "\n}\n")


def record_manual(checkout, folder):
    """Write each page's code as one program. The page for contributors promises nothing."""
    folder.mkdir()
    for page in [checkout / "README.md", *(checkout / "docs").glob("*.md")]:
        blocks = re.findall(
            r"(<!-- needs: .*\n)?(?:<!--.*\n)*```python\n((?s:.*?))```", page.read_text()
        )
        cells = [f"# %%{' ArviZ 1' * bool(needs)}\n{code}" for needs, code in blocks]
        if cells and page.stem != "contributing":
            (folder / f"{page.stem.lower().replace('-', '_')}.py").write_text("\n".join(cells))


if __name__ == "__main__":
    warnings.simplefilter("ignore", bm.BayesModelsWarning)
    folder = Path(__file__).parent / bm.__version__
    folder.mkdir()
    record_manual(Path(bm.__file__).parents[1], folder / "manual")
    policy = programs.policy()
    policy.save(folder / "policy.nc")
    write(folder / "policy.json", {"fit": across_seeds([programs.answers_of_policy(policy)])})
    for name in programs.MODELS:
        print(name, flush=True)
        write(folder / f"{name}.json", record(name, folder))
