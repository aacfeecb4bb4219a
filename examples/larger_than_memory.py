# %% [markdown]
# # Parquet data larger than the workers' memory
#
# Needs the `dask` extra. It writes about 1.4 GB to a temporary folder, and fits and scores it on
# two local workers of 600 MB each. Only per-class statistics and a small sample leave a worker.

# %%
import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import bayesmodels as bm

PARTITIONS, ROWS, WORKERS, WORKER_BYTES = 220, 80_000, 2, 600e6
FEATURES = [f"sensor {number}" for number in range(10)]
means = pd.DataFrame([np.zeros(10), np.full(10, 0.8)], ["sound", "faulty"], FEATURES)
truth = bm.GaussianClassifier.from_parameters(means, np.eye(10), [0.95, 0.05])
loss = bm.Loss({"ship": {"sound": 0, "faulty": 20}, "inspect": {"sound": 1, "faulty": 1}})


def main(folder: Path) -> None:
    for part in range(PARTITIONS):
        X, y = truth.sample(ROWS, random_state=part)
        X.assign(state=y).to_parquet(folder / f"{part:03}.parquet", use_dictionary=["state"])
    size = sum(file.stat().st_size for file in folder.iterdir())
    print(f"{size / 1e9:.2f} GB of Parquet; {WORKERS * WORKER_BYTES / 1e9:.2f} GB for all workers")

    table = dd.read_parquet(folder)
    clf = bm.GaussianClassifier().fit(table[FEATURES], table["state"])
    print(clf)
    decisions = clf.decide(table, loss)  # lazy, and could be written back with to_parquet
    print(f"Mean expected loss: {decisions['expected_loss'].mean().compute():.4f}")
    print(f"Least possible:     {bm.bayes_risk(truth, loss).value:.4f}")


# %%
if __name__ == "__main__":  # Dask's worker processes import this file
    limits = {"threads_per_worker": 1, "memory_limit": WORKER_BYTES}
    cluster = LocalCluster(n_workers=WORKERS, host="127.0.0.1", dashboard_address=None, **limits)
    with cluster, Client(cluster), tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
        # Dask kills a worker that takes 4 s to stop, and on a busy machine a sound one may.
        for worker in list(cluster.workers.values()):
            cluster.sync(worker.close, timeout=120)
