# %%
import bayesmodels as bm
from sklearn.datasets import load_breast_cancer

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X, y = X[["mean radius", "mean texture", "mean concavity"]], y.map({0: "ill", 1: "well"})
clf = bm.GaussianClassifier(random_state=0).fit(X[::3], y[::3])
loss = bm.Loss({"treat": {"ill": 0, "well": 2}, "discharge": {"ill": 10, "well": 0}})
print(bm.to_frame(clf.decide(X.loc[[41]], loss))[["probability_ill", "decision"]].round(2))

# %%
batch = (X.index % 3 > 0) & ((y == "well") | (X.index % 4 == 0))
print(f"{(y[batch] == 'ill').mean():.0%} of the batch are ill.")
print(bm.prevalence(clf, X[batch]).round(2))

# %%
import pandas as pd

p = pd.DataFrame({"bad": [0.05, 0.15, 0.15, 0.4]}).eval("good = 1 - bad")
amount = pd.Series([1000, 200, 5000, 3000])
gains = {
    "lend": {"good": 0.1 * amount, "bad": -0.5 * amount},
    "refuse": {"good": 0, "bad": 0},
    "review": {"good": 0.1 * amount - 40, "bad": -40},
}
loans = bm.Predictive.from_probabilities(p)
plan = loans.decide(bm.Loss.from_utility(gains), limits={"review": 1})
print(plan["decision"].values.tolist(), plan["shadow_price"].sel(action="review").item())

# %%
why = clf.reasons(X.loc[[41]], towards="ill")
print(bm.to_frame(why[["prior_log_odds", "contribution", "log_odds"]]).T.round(2))
