# %% [markdown]
# # 3. Why Gaussians, and how many parameters should they have?
#
# A measurement that adds up many small effects is nearly normal, whatever the effects look like.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

import bayesmodels as bm
from bayesmodels import plots

figure, (top, bottom) = plt.subplots(2, 3, figsize=(13, 7), sharey="row", layout="constrained")
rng = np.random.default_rng(0)
for ax, count in zip(top, (1, 2, 12), strict=True):
    total = rng.uniform(-1, 1, (20_000, count)).sum(axis=1) / np.sqrt(count / 3)
    x = np.linspace(-4, 4, 81)
    ax.hist(total, x, density=True, color="silver", label="20,000 sums")
    ax.plot(x, stats.norm.pdf(x), "k--", lw=1, label="normal")
    ax.set(title=f"sum of {count} uniform(s)", xlabel="standardised sum")
top[0].set_ylabel("density")
top[-1].legend(frameon=False, fontsize="small")

# %% [markdown]
# In D dimensions a class needs 1, D or D (D + 1) / 2 numbers for its spread.

# %%
means = pd.DataFrame([[0, 0], [1.5, -1]], ["a", "b"], ["first", "second"])
truth = bm.GaussianClassifier.from_parameters(
    means, [[[3, 1.4], [1.4, 1]], [[1.5, 0.5], [0.5, 0.4]]], "uniform"
)
X, y = truth.sample(150, random_state=0)
print(f"Least possible error: {bm.bayes_risk(truth).value:.3f}")
for ax, shape in zip(bottom, ("spherical", "diagonal", "full"), strict=True):
    clf = bm.GaussianClassifier(covariance=shape, method="mle").fit(X, y)
    error = bm.expected_risk(clf, truth).value
    print(f"{shape:10} true error: {error:.3f}")
    plots.decision_regions(clf, X, y, prob=0.75, ax=ax)
    ax.set(title=f"{shape}: true error {error:.1%}", aspect="equal")
for ax in bottom[:-1]:
    ax.get_legend().remove()
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/03_why_gaussians.png", dpi=110)

# %% [markdown]
# **Lesson.** Sums become normal quickly in the middle, though more slowly in the tails. A simpler
# covariance is cheaper to learn, but cannot use the correlations that separate these classes.
#
# **Exercise.** Train on 8 rows, over many seeds. Which shape wins now, and does
# `shared_covariance=True` help?
