# %% [markdown]
# # 7. What if a class is not Gaussian?
#
# Histograms, kernels, neighbours and mixtures assume less. Each has one setting that trades
# variance, from following the sample's accidents, against bias, from blurring what is real.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import integrate, stats

import bayesmodels as bm
from bayesmodels import plots


def true_density(x: np.ndarray) -> np.ndarray:
    return 0.4 * stats.norm.pdf(x, -2, 0.5) + 0.6 * stats.norm.pdf(x, 1.5, 1)


rng = np.random.default_rng(0)
X = pd.DataFrame({"x": np.r_[rng.normal(-2, 0.5, 80), rng.normal(1.5, 1, 120)]})
grid = pd.DataFrame({"x": np.linspace(-5, 6, 2000)})
families = {
    "histogram": [
        bm.HistogramDensity(bin_width=0.1),
        bm.HistogramDensity(),
        bm.HistogramDensity(2),
    ],
    "kernel": [bm.KernelDensity(bandwidth=width) for width in (0.04, "auto", 1.5)],
    "neighbours": [bm.NeighborDensity(k) for k in (6, "auto", 150)],
    "mixture": [bm.MixtureDensity(count, random_state=0) for count in (14, "auto", 1)],
}

# %%
figure, axes = plt.subplots(4, 3, figsize=(11, 10), sharex=True, sharey=True, layout="constrained")
for row, (family, densities) in zip(axes, families.items(), strict=True):
    titles = [f"{family}: {verdict}" for verdict in ("too rough", "auto", "too smooth")]
    fitted = {title: density.fit(X) for title, density in zip(titles, densities, strict=True)}
    plots.smoothing(fitted, X, truth=true_density, ax=row)
    for title, density in fitted.items():
        gap = np.exp(density.score_samples(grid)) - true_density(grid["x"])
        print(f"{title:24} integrated squared error {integrate.trapezoid(gap**2, grid['x']):.4f}")
axes[0, 0].set_ylim(0, 0.7)  # the roughest peaks run off the top
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/07_other_densities.png", dpi=110)

# %% [markdown]
# **Lesson.** The amount of smoothing matters more than the method. The training rows always favour
# the roughest estimate, so "auto" scores held-out rows, or penalises parameters; `curve_` shows the
# scores. The neighbour estimate has tails too heavy to integrate to 1.
#
# **Exercise.** Add ten columns of pure noise. Use `compare` to set `DensityClassifier` against
# `GaussianClassifier` on two such classes. Which suffers more?
