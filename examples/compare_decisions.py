# %% [markdown]
# # Treat, refer or discharge, from 29 biopsies
#
# A small clinic has 29 biopsies whose diagnosis is known, and wants a rule for the patients who
# come next. Discharging an ill patient costs 10, treating a well one costs 2, and referring anyone
# to a specialist costs 0.5. The costs are illustrative. The biopsies are from the Wisconsin table
# that comes with scikit-learn, whose other 540 rows will judge the rule.
#
# We fit the same two Gaussian classes twice: by maximum likelihood (MLE), and as a full
# posterior. Which should the clinic use, and why?

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.datasets import load_breast_cancer

import bayesmodels as bm

pd.set_option("display.width", 120, "display.max_columns", 20, "display.precision", 3)

data = load_breast_cancer(as_frame=True)
X = data.data[["mean radius", "mean texture", "mean smoothness"]]
y = data.target.map({0: "ill", 1: "well"})
known = X.index % 20 == 0
X_train, y_train, new, truth = X[known], y[known], X[~known], y[~known]

loss = bm.Loss({"treat": {"ill": 0, "well": 2}, "discharge": {"ill": 10, "well": 0}})
loss = loss.with_reject(0.5, name="refer")

# %% [markdown]
# ## What do 29 rows say of the classes?
#
# The measurements are positive and skewed, so we model their logs. PyMC's model gives the
# MLE. The posterior is the default model, whose prior learns how alike the two classes are.

# %%
mle = bm.GaussianClassifier(method="mle", engine="pymc", warp="log").fit(X_train, y_train)
posterior = bm.GaussianClassifier(warp="log", random_state=0).fit(X_train, y_train)
print(posterior)

variances = posterior.summary().loc["variance", ["mle", "unbiased", "mean", "hdi_low", "hdi_high"]]
print(f"\nThe variances of the logs:\n{variances}")

# %% [markdown]
# The MLE of a variance runs low, and `unbiased` corrects it by n / (n - 1). But
# that correction is small beside the posterior's 94% interval, whose upper end is four to ten
# times its lower. The MLE will act as if there were no such uncertainty.
#
# ## Where do the two act differently?

# %% tags=["warns"]
by_mle, by_posterior = (bm.to_frame(model.decide(new, loss)) for model in (mle, posterior))
cases = pd.DataFrame(
    {
        "truth": truth,
        "mle": by_mle["decision"],
        "posterior": by_posterior["decision"],
        "p_mle": by_mle["probability_ill"],
        "p_posterior": by_posterior["probability_ill"],
    }
).join(bm.to_frame(posterior.uncertainty(new, loss))[["aleatoric", "epistemic"]])
counts = {name: pd.crosstab(cases[name], truth.rename("truth")) for name in ("mle", "posterior")}
print(f"\nWhat each does with the new patients:\n{pd.concat(counts, axis=1)}")

differ = cases[cases["mle"] != cases["posterior"]]
shown = differ.sort_values(["truth", "epistemic"], ascending=[True, False]).groupby("truth").head(3)
print(
    f"\nThey differ on {len(differ)}. Of those, each class's three with most epistemic uncertainty:"
)
print(shown.round(3))

# %% [markdown]
# The MLE warns that it is overconfident, and the tables bear that out. It discharges 19 ill
# patients, some of them with a probability of illness below 2%. The posterior discharges 2,
# at the price of many more referrals. In the patients shown, a third or more of its uncertainty is
# *epistemic*, which means that it comes from having few rows. The rest is *aleatoric*, and is the
# overlap of the classes.

# %% tags=["plot"]
figure, ax = plt.subplots(figsize=(7, 4.6), layout="constrained")
for (label, own), colour in zip(cases.groupby("truth"), ("#0072B2", "#D55E00"), strict=True):
    chances = own[["p_mle", "p_posterior"]].clip(1e-6, 1 - 1e-6).to_numpy().T
    ax.scatter(*chances, s=12, color=colour, alpha=0.7, lw=0, label=label)
ax.axvspan(0.05, 0.75, color="grey", alpha=0.15, lw=0, label="referred")
ax.axhspan(0.05, 0.75, color="grey", alpha=0.15, lw=0)
ax.plot([1e-6, 1 - 1e-6], [1e-6, 1 - 1e-6], "k--", lw=1, label="equally sure")
ax.set(xscale="logit", yscale="logit", xlabel="p(ill) by the MLE", ylabel="p(ill) by the posterior")
ticks = {1e-5: "0.001%", 1e-2: "1%", 0.5: "50%", 0.99: "99%", 1 - 1e-5: "99.999%"}
for axis in (ax.xaxis, ax.yaxis):
    axis.set_ticks([*ticks], [*ticks.values()])
ax.minorticks_off()
ax.legend(frameon=False)
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/compare_decisions.png", dpi=150)

# %% [markdown]
# *Figure 1. Each point is a new patient, and those beyond one in a million are drawn at the edge. A
# model discharges below its grey band, and treats above it. The two rank the patients much alike,
# but the MLE is far surer at both ends.*
#
# ## Is it the prior or the averaging?
#
# One training set can mislead, so we now use 25 of them. The posterior also differs from the MLE in
# three ways at once: it has a prior, it averages over the parameters, and it calibrates its
# probabilities on held-out rows. To tell those apart, we add them in turn.

# %%
plain = {"warp": "log", "temperature": 1}
models = {
    "MLE": bm.GaussianClassifier(method="mle", warp="log"),  # the same answer, in closed form
    "averaging alone": bm.GaussianClassifier(prior=bm.ReferencePrior(), **plain),
    "prior alone": bm.GaussianClassifier(method="posterior_mean", **plain),
    "both": bm.GaussianClassifier(**plain),
    "calibrated too": bm.GaussianClassifier(warp="log"),
}
comparison = bm.compare(X, y, loss, models=models, train_sizes=[29], random_state=0)
scores = comparison.table.droplevel("train_size")
print(f"\nThe mean loss over 25 training sets:\n{scores[['expected_loss', 'loss']]}")
gains = comparison.differences.query("baseline == 'MLE' and metric == 'loss'").set_index("model")
print("\nEach loss less the MLE's, with its 95% interval:")
print(gains[["difference", "low", "high"]].round(2))

# %% [markdown]
# Either the prior or the averaging gives most of the gain by itself, and the two together give a
# little more. These logs are nearly Gaussian, but 29 rows cannot prove that, so the calibration
# stays cautious: it leaves the loss as it is, and raises the expected loss. The size of the gain is
# uncertain, because the MLE's loss varies so much from one training set to the next. What is clear
# is that the MLE expects only half of what it loses.
#
# ## Conclusion

# %%
print("\nFor each patient, over the 25 training sets:")
for name, model in {"The MLE": "MLE", "The posterior": "calibrated too"}.items():
    expected, realised = scores.loc[model, ["expected_loss", "loss"]]
    print(f"{name} promises a loss of {expected:.2f}, and delivers {realised:.2f}.")
print("Referring everyone would cost 0.50.")

# %% [markdown]
# The clinic should use the posterior. It loses less on average, and no more than it promises, so
# the clinic can plan on the figure that it gives. The MLE looks better on paper only because it
# does not know how little it has seen.
