# %%
import arviz as az
import bayesmodels as bm
from sklearn.datasets import load_iris

X, y = load_iris(return_X_y=True, as_frame=True)
X, y = X.iloc[50:, :3], y[50:]
clf = bm.GaussianClassifier(engine="pymc", random_state=0).fit(X, y)
print(az.summary(clf.idata_, var_names=["mu"], round_to="none")[["mean", "sd"]].round(2))
print("The sampler passed its checks:", clf.diagnose()["ok"].all())

# %%
import pymc as pm


def prior():
    pm.Normal("mu", 4, 3, dims=("label", "feature"))
    pm.LogNormal("variance", -1.5, 1, dims=("label", "feature"))


own = bm.GaussianClassifier(covariance="diagonal", prior=bm.CustomPrior(prior), random_state=0)
print("The engine was", own.fit(X, y).engine_)

# %%
import numpy as np

expert = bm.ConjugatePrior(pooling=0, strength=4, mean=5, mean_strength=0.1, covariance=0.25)
label = y.to_numpy() - 1  # 0 or 1

with pm.Model() as plain:
    weight = pm.Dirichlet("weight", np.ones(2))
    variance = pm.InverseGamma("variance", alpha=(4 + 1) / 2, beta=4 * 0.25 / 2, shape=(2, 3))
    mu = pm.Normal("mu", 5, pm.math.sqrt(variance / 0.1), shape=(2, 3))
    pm.Categorical("y", weight, observed=label)
    pm.Normal("x", mu[label], pm.math.sqrt(variance)[label], observed=X.to_numpy())

# %%
draws = pm.sample(model=plain, nuts_sampler="nutpie", random_seed=0, progressbar=False)
exact = bm.GaussianClassifier(covariance="diagonal", prior=expert).fit(X, y)
table = az.summary(draws, var_names=["mu"], round_to="none")[["mean", "sd"]]
print(table.assign(closed_form=exact.means_.ravel()).round(2))

# %%
second_lab = np.arange(len(X))[:, None] % 2
mixed = X + [0, 0, 0.6] * second_lab


def with_bias(mean):
    return mean + pm.Normal("bias", 0, 1, dims="feature") * second_lab


naive = bm.GaussianClassifier(prior=bm.ReferencePrior()).fit(mixed, y)
with naive.observed_model(mixed, y, mean=with_bias):
    idata = pm.sample(nuts_sampler="nutpie", random_seed=0, progressbar=False)

idata.posterior["mu"] = idata.posterior["mu"] + idata.posterior["bias"]  # draw by draw
at_second_lab = bm.GaussianClassifier.from_posterior(idata)
flower = X.iloc[[6]] + [0, 0, 0.6]  # of species 1, as that laboratory would measure it
for name, model in {"ignoring the laboratory": naive, "allowing for it": at_second_lab}.items():
    result = model.decide(flower, bm.Loss.zero_one([1, 2]).with_reject(0.25)).squeeze()
    chance = result["probability"].sel(label=1)
    print(f"{name}: {chance:.2f} for species 1, so {result['decision'].item()}")
