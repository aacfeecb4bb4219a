# %%
import numpy as np
import pandas as pd
import bayesmodels as bm

p = pd.DataFrame({"bad": [0.05, 0.15, 0.15, 0.4]}).eval("good = 1 - bad")
amount = pd.Series([1000, 200, 5000, 3000])
loss = bm.Loss.from_utility(
    {
        "lend": {"good": 0.1 * amount, "bad": -0.5 * amount},
        "refuse": {"good": 0, "bad": 0},
        "review": {"good": 0.1 * amount - 40, "bad": -40},
    }
)
loans = bm.Predictive.from_probabilities(p)
decisions = bm.to_frame(loans.decide(loss))[["probability_bad", "decision", "expected_loss"]]
print(decisions.assign(amount=amount).round(2))

# %%
plan = loans.decide(loss, limits={"review": 1})
print("Decisions:", plan["decision"].values.tolist())
print("One more review would save", plan["shadow_price"].sel(action="review").item())

# %%
moved = loans.with_class_prior({"bad": 0.1, "good": 0.9}, trained_on={"bad": 0.3, "good": 0.7})
print("P(bad) is now", moved.probabilities().sel(label="bad").values.round(3).tolist())

# %%
from sklearn.datasets import load_breast_cancer

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X, y = X[["mean radius", "mean texture", "mean concavity"]], y.map({0: "ill", 1: "well"})
clf = bm.StackedClassifier().fit(X[:200], y[:200])  # of whom 52% are ill, against 29% of the rest
print(bm.prevalence(clf, X[200:]).round(2))

# %%
why = clf.reasons(X.loc[[205]], towards="ill")
print(bm.to_frame(why[["prior_log_odds", "contribution", "log_odds"]]).T.round(2))
bm.plots.reasons(why)

# %%
triage = bm.Loss({"treat": {"ill": 0, "well": 2}, "discharge": {"ill": 10, "well": 0}})
cases = X.loc[[200, 202, 205]].assign(**{"mean concavity": np.nan})
value = clf.value_of_measuring(cases, triage)["value"].sel(feature="mean concavity")
print(value.to_series().to_frame("value of the test").round(2))

# %%
clinic = {"ill": 0.3, "well": 0.7}
moved = clf.predictive(X[200:], class_prior=clinic)
bm.plots.decision_curve(y[200:], moved, positive="ill", class_prior=clinic)
