# %%
import numpy as np
import bayesmodels as bm

truth = bm.GaussianClassifier.from_parameters(
    [[2, 0], [0, 0]], np.eye(2), {"ill": 0.5, "well": 0.5}
)
X, y = truth.sample(30, random_state=0)
clf = bm.GaussianClassifier(random_state=0).fit(X, y)

loss = bm.Loss({"discharge": {"well": 0, "ill": 10}, "treat": {"well": 1, "ill": 0}})
result = bm.to_frame(clf.decide([[0.5, 0]], loss))
print(result[["probability_ill", "risk_discharge", "risk_treat", "decision"]].round(2))

# %%
bm.plots.uncertainty_maps(clf, X, y, xlim=(-5, 7), ylim=(-6, 6), vmax=0.7)

# %%
print(clf.typicality([[0.5, 0], [7, 0]]).values.round(2).tolist())

# %%
import xarray as xr

p = xr.DataArray(np.random.default_rng(0).beta(2, 30, (4, 1000, 1)), dims=("chain", "draw", "row"))
predictive = bm.Predictive.from_probabilities(p, classes=["well", "ill"], obs_dim="row")
agreement = predictive.uncertainty(loss)["agreement"].item()
action = predictive.decide(loss)["decision"].item()
print(f"The decision is to {action}, and {agreement:.0%} of the draws agree.")
