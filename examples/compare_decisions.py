# %% [markdown]
# # Treat, refer or discharge, from 24 biopsies
#
# We fit the same two Gaussian classes twice in PyMC: by maximum likelihood (MLE), and as a full
# posterior. With so few rows the two act differently, and only one knows how much it will lose.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import bayesmodels as bm

pd.set_option("display.width", 120, "display.max_columns", 20, "display.precision", 3)

data = load_breast_cancer(as_frame=True)
X = data.data[["mean radius", "mean texture", "mean smoothness"]]
y = data.target.map({0: "malignant", 1: "benign"})
X_train, new, y_train, truth = train_test_split(X, y, train_size=24, stratify=y, random_state=0)

loss = bm.Loss(  # illustrative costs, not clinical ones
    {
        "treat": {"malignant": 0.0, "benign": 2.0},
        "refer": {"malignant": 0.5, "benign": 0.5},
        "discharge": {"malignant": 10.0, "benign": 0.0},
    }
)

# %% [markdown]
# ## What do 24 rows say of the classes?

# %%
# The measurements are positive and skewed, and their logs are close to Gaussian.
mle = bm.GaussianClassifier(method="mle", engine="pymc", warp="log").fit(X_train, y_train)
print("Means of the logs, by maximum likelihood")
print(mle.summary().loc["mu", "mle"].unstack(), end="\n\n", flush=True)

# %% [markdown]
# The MLE of a variance runs low, and `unbiased` corrects it by n / (n - 1). The posterior needs no
# correction. Its prior learns how alike the classes are, so that its intervals cover as they state.

# %%
# The default 1,000 draws for each chain would be too few to judge the most outlying patient.
posterior = bm.GaussianClassifier(
    prior=bm.HierarchicalPrior(), warp="log", draws=4_000, random_state=0
).fit(X_train, y_train)
columns = ["mle", "unbiased", "mean", "hdi_low", "hdi_high", "ess_bulk", "r_hat"]
print("Variances of the logs: the MLE, its bias correction, and ArviZ's summary of the posterior")
print(posterior.summary().loc["variance", columns].round({"ess_bulk": 0}))

# %% [markdown]
# ## Where do the two act differently, and why?
#
# Aleatoric doubt is the overlap of the classes, and would stay with any number of rows. Epistemic
# doubt is our ignorance of the parameters, which the MLE ignores.

# %%
by_mle, by_posterior = (bm.to_frame(model.decide(new, loss)) for model in (mle, posterior))
cases = pd.DataFrame(
    {
        "truth": truth,
        "mle": by_mle["decision"],
        "posterior": by_posterior["decision"],
        "p_mle": by_mle["probability_malignant"],
        "p_posterior": by_posterior["probability_malignant"],
    }
).join(bm.to_frame(posterior.uncertainty(new, loss))[["aleatoric", "epistemic"]])
differ = cases[cases["mle"] != cases["posterior"]].sort_values("epistemic", ascending=False)
print(f"\nThey act differently on {len(differ)} of {len(cases)} new patients.")
print("The most and the least epistemic, with p(malignant) and the doubt in nats:")
print(pd.concat([differ.head(3), differ.tail(3)]).round(3))

# %% [markdown]
# ## Does the expected loss come true?
#
# One training set can mislead, so we refit both models to 25 of them.

# %%
# The MLE's closed form is the same answer, and averages over patients need fewer draws.
quicker = {
    "mle": clone(mle).set_params(engine="exact"),
    "posterior": clone(posterior).set_params(draws=500),
}
comparison = bm.compare(X, y, loss, models=quicker, train_sizes=[24], random_state=0)
print("\nMean loss on held-out patients, over 25 training sets")
scores = comparison.table.droplevel("train_size")
print(scores[["loss", "expected_loss", "log_loss"]])
difference = comparison.differences.set_index("metric").loc["loss"]
print("Posterior less MLE: {difference:.3f} +- {standard_error:.3f}".format(**difference))

# %%
figure, axes = plt.subplots(1, 3, figsize=(15, 4), layout="constrained")
for ax, (name, model) in zip(axes, quicker.items(), strict=False):
    shown = (X_train, y_train, loss)
    bm.plots.decision_regions(model.fit(X_train, y_train), *shown, features=X.columns[:2], ax=ax)
    ax.set_title(f"Actions under the {name.replace('mle', 'MLE')}")
losses = scores[["expected_loss", "loss"]].set_axis(["expected", "realised"], axis=1)
losses.plot.bar(ax=axes[2], rot=0, color=["#BBBBBB", "#222222"], title="Mean loss", xlabel="")
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/compare_decisions.png", dpi=150)
print("\nSaved figures/compare_decisions.png")

# %% [markdown]
# *Figure 1. Where each model treats, refers and discharges, over two of the three features. The
# bars set the loss that each expects beside the loss that it suffers.*
