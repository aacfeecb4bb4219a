# %% [markdown]
# # Decisions from your own PyMC model
#
# The decision layer needs only draws of class probabilities. Here they come from a plain logistic
# regression.

# %%
import pymc as pm
from sklearn.datasets import load_breast_cancer

import bayesmodels as bm

X, y = load_breast_cancer(return_X_y=True)
X = (X[:, :2] - X[:, :2].mean(axis=0)) / X[:, :2].std(axis=0)
train, new = slice(0, None, 15), slice(200, 208)

with pm.Model(coords={"obs": range(8)}):
    intercept, slopes = pm.Normal("intercept", 0, 2), pm.Normal("slopes", 0, 2, shape=2)
    pm.Bernoulli("well", logit_p=intercept + X[train] @ slopes, observed=y[train])
    pm.Deterministic("p", pm.math.sigmoid(intercept + X[new] @ slopes), dims="obs")
    idata = pm.sample(nuts_sampler="nutpie", random_seed=0, progressbar=False)

# %%
loss = bm.Loss({"treat": {"ill": 0, "well": 2}, "discharge": {"ill": 10, "well": 0}})
predictive = bm.Predictive.from_probabilities(idata.posterior["p"], classes=["ill", "well"])
actions = bm.to_frame(predictive.decide(loss))[["decision", "probability_ill"]]
splits = bm.to_frame(predictive.uncertainty(loss))[["aleatoric", "epistemic", "agreement"]]
print(actions.join(splits).round(3))
