# %% [markdown]
# # Treat, refer or discharge, from 24 biopsies
#
# The main example. It fits the same Gaussian classes by maximum likelihood and by NUTS, both
# through PyMC, and sets their decisions side by side on the patients that were held out.

# %%
import textwrap
import warnings

import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import bayesmodels as bm

pd.set_option(
    "display.width", 120, "display.max_columns", 20, "display.float_format", "{:.3g}".format
)

data = load_breast_cancer(as_frame=True)
X = data.data[["mean radius", "mean texture", "mean smoothness", "mean concavity"]]
y = data.target.map(dict(enumerate(data.target_names)))
X_train, X_test, y_train, y_test = train_test_split(X, y, train_size=24, stratify=y, random_state=0)

loss = bm.Loss(
    {
        "treat": {"malignant": 0.0, "benign": 2.0},
        "refer": {"malignant": 0.5, "benign": 0.5},
        "discharge": {"malignant": 10.0, "benign": 0.0},
    }
)
print(f"The costs are illustrative, not clinical:\n{loss}\n")

# %%
print("Fitting through PyMC. The first compile takes a while, up to a minute.\n", flush=True)
fits = {
    "mle": bm.GaussianClassifier(method="mle", engine="pymc").fit(X_train, y_train),
    "posterior": bm.GaussianClassifier(engine="pymc", random_state=0).fit(X_train, y_train),
}
print(fits["posterior"])
print("\nArviZ summary. 'unbiased' is the MLE's variance times n / (n - 1).")
print("The posterior's variances also borrow from the other class, through the prior above:")
print(fits["posterior"].summary().drop(columns=["mcse_mean", "ess_tail"]))

# %%
with warnings.catch_warnings(record=True) as caught:
    decisions = {name: bm.to_frame(fit.decide(X_test, loss)) for name, fit in fits.items()}
for warning in caught:  # a few patients lie so far out that few draws bear on them
    print("\n" + textwrap.fill(f"Note: {warning.message}", 100))
costs = loss.to_frame().stack()
print(f"\nMean loss on {len(X_test)} held-out cases:")
for name, frame in decisions.items():
    realised = costs[list(zip(frame["decision"], y_test, strict=True))].mean()
    print(f"  {name:10} realised {realised:.3f}, expected {frame['expected_loss'].mean():.3f}")

cases = pd.concat(decisions, axis=1).loc[:, (slice(None), ["decision", "probability_malignant"])]
differ = decisions["mle"]["decision"] != decisions["posterior"]["decision"]
print(f"\nThey act differently on {differ.sum()} cases. The first few:")
print(cases[differ].set_index(y_test[differ].rename("truth"), append=True).head(8))

# %%
exact = bm.to_frame(bm.GaussianClassifier().fit(X_train, y_train).decide(X_test, loss))
gap = (exact["probability_malignant"] - decisions["posterior"]["probability_malignant"]).abs()
same = (exact["decision"] == decisions["posterior"]["decision"]).mean()
print(
    f"\nWithout engine='pymc', the same posterior comes at once in closed form. It takes the same "
    f"action on {same:.1%} of cases;\nprobabilities differ by {gap.mean():.4f} on average and "
    f"{gap.max():.3f} at most, which is NUTS's Monte Carlo error."
)

# %%
print("\nOne split can mislead, so cross-validate at the same training size.")
print(bm.compare(X, y, loss, train_sizes=[24], random_state=0))
