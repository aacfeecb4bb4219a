# %% [markdown]
# # 4. What is the variance of these eight weights?
#
# Maximum likelihood divides the sum of squares by n. It measures them from the sample's own mean,
# which is closer to the sample than the true mean is, so it runs low.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import bayesmodels as bm
from bayesmodels import plots

weights = pd.DataFrame({"weight (g)": [49.1, 52.3, 50.8, 47.6, 51.9, 50.2, 53.4, 48.7]})
for engine in ("exact", "pymc"):
    mle = bm.GaussianDensity(method="mle", engine=engine).fit(weights)
    print(f"MLE by the {engine} engine: {mle.covariances_.item():.8f}")

# %% [markdown]
# NUTS gives the whole posterior, which needs no correction: it has already allowed for the unknown
# mean. The first run compiles the model, which takes a while.

# %%
posterior = bm.GaussianDensity(engine="pymc", prior=bm.ReferencePrior(), random_state=0).fit(
    weights
)
print(
    posterior.summary()
    .loc[["mu", "variance"], ["mle", "unbiased", "mean", "hdi_low", "hdi_high"]]
    .round(2)
)

study = bm.bias_study(random_state=0)
print(study.loc[[1, 5, 20]].round(3))

# %%
figure, axes = plt.subplot_mosaic("aaa;bcd", figsize=(11.5, 7), layout="constrained")
plots.variance_posterior(posterior, ax=axes["a"])
plots.bias_study(study, ax=[axes[name] for name in "bcd"])
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/04_maximum_likelihood_and_bias.png", dpi=110)

# %% [markdown]
# **Lesson.** The MLE averages (n - 1) / n of the truth, and is zero for one row. Unbiased does not
# mean best: the correction raises the mean squared error. With so few rows, the gap between any two
# estimates is small beside the width of the posterior.
#
# **Exercise.** Derive the divisor with the least mean squared error, and check it in the table.
