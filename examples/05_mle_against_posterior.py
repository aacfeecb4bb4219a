# %% [markdown]
# # 5. Does averaging over the parameters lead to better decisions?
#
# The MLE acts as if its estimates were true. The posterior weighs every plausible value.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_wine

import bayesmodels as bm
from bayesmodels import plots

wine = load_wine(as_frame=True)
X = wine.data[["alcohol", "malic_acid", "hue", "magnesium"]]
y = wine.target.map({0: "first", 1: "second", 2: "third"})
loss = bm.Loss.zero_one(y.unique()).with_reject(0.15)
result = bm.compare(X, y, loss, train_sizes=[20, 40, 140], random_state=0)
print(result.table[["loss", "expected_loss", "log_loss"]].round(3))

# %% [markdown]
# It does not always win. Here the classes are far apart and four rows each are enough to see it.
# The posterior's heavy tails leave it in doubt, so it pays for rejections that the MLE rightly
# skips.

# %%
truth = bm.GaussianClassifier.from_parameters([0, 7], 1.0, "uniform")
cheap_reject, rng = bm.Loss.zero_one([0, 1]).with_reject(0.01), np.random.default_rng(0)
labels, risks = np.repeat([0, 1], 4), {"mle": [], "posterior": []}
for _ in range(40):
    rows = rng.normal(7 * labels)[:, None]
    for method, found in risks.items():
        clf = bm.GaussianClassifier(method=method, shared_covariance=True).fit(rows, labels)
        found.append(bm.expected_risk(clf, truth, cheap_reject).value)
wins = np.less(risks["mle"], risks["posterior"]).mean()
print(f"\nFar-apart classes: the MLE has the lower true risk in {wins:.0%} of training sets.")
print(
    {
        method: f"median {np.median(found):.4f}, mean {np.mean(found):.4f}"
        for method, found in risks.items()
    }
)

# %%
figure, axes = plt.subplots(2, 2, figsize=(13, 8.5), layout="constrained")
few = y.groupby(y).sample(6, random_state=0).index
rows, labels = X.loc[few, ["alcohol", "hue"]], y[few]
fits = [
    bm.GaussianClassifier(method=m, random_state=0).fit(rows, labels) for m in ("posterior", "mle")
]
plots.boundary_fan(*fits, rows, labels, ax=axes[0, 0])
plots.learning_curves(result, ax=axes[0, 1])
plots.differences(result, ax=axes[1, 0])
plots.reliability(*result.predictions("mle", train_size=20), ax=axes[1, 1]).set_title(
    "mle, 20 rows"
)
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/05_mle_against_posterior.png", dpi=110)

# %% [markdown]
# **Lesson.** With few rows the MLE expects far less loss than it suffers. Much of the gain comes
# from the prior ("posterior_mean"), the rest from averaging, and both fade as rows are added. The
# posterior is best on average over what its prior allows, which promises nothing for one problem.
#
# **Exercise.** Draw the reliability diagram for "posterior". Then use all 13 features: at what
# training size does the MLE first exist?
