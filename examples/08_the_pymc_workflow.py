# %% [markdown]
# # 8. The PyMC workflow
#
# So far the library has built each model for us. Here we write one ourselves in PyMC, and take it
# all the way from 24 biopsies to a decision. The same steps serve for any model that you can write
# down.
#
# By the end, you will be able to:
#
# - write a class-conditional model in PyMC, and check its prior;
# - find its MLE, and sample its posterior;
# - check the draws with ArviZ, and the model against the data;
# - turn the draws into decisions.

# %%
import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
from pymc.blocking import DictToArrayBijection, RaveledVars
from scipy import optimize
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import bayesmodels as bm

SEED = 0
biopsies = load_breast_cancer(as_frame=True)
logs = np.log(biopsies.data[["mean radius", "mean texture"]]).set_axis(
    ["radius", "texture"], axis=1
)
labels = biopsies.target.map({0: "ill", 1: "well"})
X, X_new, y, _ = train_test_split(logs, labels, train_size=24, stratify=labels, random_state=SEED)
codes, classes = pd.factorize(y, sort=True)

# %% [markdown]
# ## Write the model
#
# A biopsy is of class $k$ with probability $\pi_k$. Given its class, the logs of its two
# measurements are independent Gaussians:
#
# $$y \sim \text{Categorical}(\pi), \qquad
#   x_d \mid y = k \sim \mathcal{N}(\mu_{kd}, \sigma^2_{kd}).$$
#
# Every parameter needs a prior. Suppose that we expect a radius near 14 and a texture near 19,
# which vary by about 20% within a class. That is a variance of 0.04 in the logs. As in lesson 5, we
# count our belief in rows: it is worth $a = 3$ rows for a variance, and $\kappa = 0.5$ for a mean.
#
# $$\pi \sim \text{Dirichlet}(1, 1), \qquad
#   \sigma^2_{kd} \sim \text{InverseGamma}\left(\frac{a + 1}{2}, \frac{0.04\, a}{2}\right), \qquad
#   \mu_{kd} \sim \mathcal{N}(m_d, \sigma^2_{kd} / \kappa).$$
#
# The Dirichlet makes all shares of the classes equally likely, and the inverse gamma is a
# distribution for positive numbers. Its two arguments are those that the library's `ConjugatePrior`
# gives to a belief of $a$ rows. In PyMC each of these formulas is one line. `dims` names the axes,
# and `observed` marks the data.

# %%
centre, a, kappa = np.log([14, 19]), 3, 0.5
coords = {"group": classes.tolist(), "feature": X.columns.tolist(), "row": range(len(X))}

with pm.Model(coords=coords) as model:
    weight = pm.Dirichlet("weight", np.ones(2), dims="group")
    variance = pm.InverseGamma("variance", (a + 1) / 2, 0.04 * a / 2, dims=("group", "feature"))
    mu = pm.Normal("mu", centre, pm.math.sqrt(variance / kappa), dims=("group", "feature"))
    pm.Categorical("y", weight, observed=codes, dims="row")
    sd = pm.math.sqrt(variance)
    pm.Normal("x", mu[codes], sd[codes], observed=X.to_numpy(), dims=("row", "feature"))

# %% [markdown]
# ## Check the prior
#
# A prior is hard to judge from its formulas. So we draw parameters from it, and biopsies from those
# parameters. This *prior predictive* distribution should allow all that could happen, and little
# that is absurd.

# %%
before = pm.sample_prior_predictive(1_000, model=model, random_seed=SEED)
radius = np.exp(before.prior_predictive["x"].sel(feature="radius")).to_numpy().ravel()
print(
    "98% of the imagined radii lie between {:.0f} and {:.0f}.".format(
        *np.quantile(radius, [0.01, 0.99])
    )
)

# %% tags=["plot"]
figure, ax = plt.subplots(figsize=(7, 3), layout="constrained")
ax.hist(radius, np.linspace(0, 50, 76), color="silver", label="imagined from the prior")
ax.plot(np.exp(X["radius"]), np.zeros(len(X)), "k|", ms=16, clip_on=False, label="the 24 biopsies")
ax.set(xlabel="radius", yticks=[])
ax.legend(frameon=False)
plt.show()

# %% [markdown]
# *Figure 1. The prior allows radii well beyond those that we have, but none that is negative, and
# hardly any that is huge.*
#
# ## Find the MLE
#
# The MLE ignores the prior. It maximises the log density of the observed variables alone, which
# PyMC calls `observedlogp`. PyMC holds each variance as its log, so that any number is allowed, and
# SciPy can search freely.
#
# Do not use `pm.find_MAP` for this. It finds the peak of the posterior, which includes the prior.

# %%
log_likelihood = model.compile_fn(model.observedlogp)
start = DictToArrayBijection.map(model.initial_point())  # all the parameters in one vector


def as_point(vector: np.ndarray) -> dict[str, np.ndarray]:
    return DictToArrayBijection.rmap(RaveledVars(vector, start.point_map_info))


peak = as_point(optimize.minimize(lambda vector: -log_likelihood(as_point(vector)), start.data).x)
print("The variances at the peak:", np.exp(peak["variance_log__"]).round(4).tolist())
print("S / n, from lesson 4:     ", X.groupby(y).var(ddof=0).to_numpy().round(4).tolist())

# %% [markdown]
# ## Sample the posterior
#
# The No-U-Turn Sampler (NUTS) follows the slope of the log density, and visits each region as often
# as the posterior says it should. A run of it is a *chain*, and each point that it visits is a
# *draw*. We run four chains from different starts. Most of the wait is PyMC compiling the model.

# %%
idata = pm.sample(model=model, chains=4, nuts_sampler="nutpie", random_seed=SEED, progressbar=False)
summary = az.summary(idata, var_names=["mu", "variance"], round_to="none")
print(summary[["mean", "sd", "mcse_mean", "ess_bulk", "r_hat"]].round(4).round({"ess_bulk": 0}))
print("Divergences:", idata.sample_stats["diverging"].sum().item())

# %% [markdown]
# ## Check the draws
#
# Read the last columns first, since the others mean nothing if the sampler failed.
#
# - `r_hat` compares the chains with each other. It should be below 1.01.
# - `ess_bulk` is the number of independent draws that these are worth. It should be above 400.
# - `mcse_mean` is the Monte Carlo error of the mean. It should be small beside `sd`, which is our
#   real uncertainty.
# - A *divergence* is a step at which the sampler lost its way. There should be none.
#
# All is well here. A *trace* shows the same thing to the eye.

# %%
az.plot_trace(idata, var_names=["mu"], coords={"feature": ["radius"]})
plt.show()

# %% [markdown]
# *Figure 2. The draws of each class's mean log radius, in the order of sampling. The four chains
# lie on top of each other, and none drifts or sticks.*
#
# ## Check the model
#
# Good draws can still come from a bad model. So we let each draw imagine a new table of 24
# biopsies, and ask whether the real table looks like one of them. This is a *posterior predictive
# check*. It is best aimed at something that the model did not fit. Ours leaves out the correlation
# within a class, so we check that.


# %%
def correlation(table: np.ndarray) -> float:
    residuals = table - pd.DataFrame(table).groupby(codes).transform("mean").to_numpy()
    return np.corrcoef(residuals.T)[0, 1]


after = pm.sample_posterior_predictive(idata, model=model, random_seed=SEED, progressbar=False)
imagined = np.array([correlation(table) for table in after.posterior_predictive["x"][0].values])
real = correlation(X.to_numpy())
print(f"The real correlation is {real:.2f}.")
print(f"It is as far from zero in {np.mean(np.abs(imagined) >= abs(real)):.0%} of imagined tables.")

# %% tags=["plot"]
figure, ax = plt.subplots(figsize=(7, 3), layout="constrained")
ax.hist(imagined, np.linspace(-1, 1, 41), color="silver", label="imagined tables")
ax.axvline(real, color="black", label="the real table")
ax.set(xlabel="correlation of radius and texture, within the classes", yticks=[])
ax.legend(frameon=False)
plt.show()

# %% [markdown]
# *Figure 3. The real table's correlation is one that the model could well produce. So these rows
# give no reason to add a correlation.*
#
# ## Decide
#
# `from_posterior` makes a classifier of any draws that are named `weight`, `mu`, and `variance` or
# `cov`. It averages each new biopsy's densities over them, and `decide` takes the action of least
# expected loss. The costs are illustrative.

# %%
loss = bm.Loss({"treat": {"ill": 0, "well": 2}, "discharge": {"ill": 10, "well": 0}})
loss = loss.with_reject(0.5, name="refer")
by_hand = bm.GaussianClassifier.from_posterior(idata)
ours = bm.to_frame(by_hand.decide(X_new, loss))
print(ours[["decision", "expected_loss", "probability_ill"]].head().round(3))

# %% [markdown]
# ## The same in one line
#
# Our prior is conjugate, so this posterior also has a formula. `ConjugatePrior` states the same
# prior, and the library then needs no sampler. Its `pooling=0` says that the classes borrow nothing
# from each other.

# %%
belief = {"mean": centre, "mean_strength": kappa, "covariance": 0.04, "strength": a, "pooling": 0}
one_line = bm.GaussianClassifier(
    covariance="diagonal", prior=bm.ConjugatePrior(**belief), temperature=1
).fit(X, y)

exact = bm.to_frame(one_line.decide(X_new, loss))
gap = (ours["probability_ill"] - exact["probability_ill"]).abs()
print(f"The probabilities differ by {gap.mean():.4f} on average, and by {gap.max():.3f} at most.")
print(f"{(ours['decision'] == exact['decision']).sum()} of {len(exact)} decisions are the same.")

# %% [markdown]
# What little differs is the Monte Carlo error of our draws. The library's own PyMC model is in
# `one_line.model_`, and `engine="pymc"` would sample it. [PyMC and ArviZ](../docs/pymc.md) shows
# how to extend it.

# %% [markdown]
# ## Recap
#
# - A PyMC model is its formulas, one to a line. The MLE uses the observed variables alone, and the
#   posterior uses all.
# - Check three things in turn: the prior by what it imagines, the draws by R-hat, effective size
#   and divergences, and the model by setting imagined tables beside the real one.
# - Draws from any such model can go to `decide`.
#
# ## Exercises
#
# ### Exercise 1
#
# Suppose that you had stopped after 10 draws in each chain. Cut the posterior down with
# `idata.posterior["mu"].isel(draw=slice(10))`, and pass it to `az.summary`. Which columns tell you
# not to trust it?

# %% tags=["solution"]
short = idata.posterior["mu"].isel(draw=slice(10)).to_dataset()
print(az.summary(short, round_to="none")[["mean", "sd", "ess_bulk", "r_hat"]].round(2))

# %% [markdown] tags=["solution"]
# The means and standard deviations look much as before, which is the danger. But `ess_bulk` is far
# below 400, and `r_hat` is above 1.01.

# %% [markdown]
# ### Exercise 2
#
# Write the model again so that the two classes share one variance for each feature, and sample it.
# Check your probabilities for `X_new` against the library's, from `one_line` refitted with
# `shared_covariance=True`.

# %% tags=["solution"]
with pm.Model(coords=coords):
    weight = pm.Dirichlet("weight", np.ones(2), dims="group")
    variance = pm.InverseGamma("variance", (a + 1) / 2, 0.04 * a / 2, dims="feature")
    mu = pm.Normal("mu", centre, pm.math.sqrt(variance / kappa), dims=("group", "feature"))
    pm.Categorical("y", weight, observed=codes, dims="row")
    sd = pm.math.sqrt(variance)
    pm.Normal("x", mu[codes], sd, observed=X.to_numpy(), dims=("row", "feature"))
    shared = pm.sample(chains=4, nuts_sampler="nutpie", random_seed=SEED, progressbar=False)

library = bm.GaussianClassifier(
    covariance="diagonal", shared_covariance=True, prior=bm.ConjugatePrior(**belief), temperature=1
).fit(X, y)
sampled = bm.GaussianClassifier.from_posterior(shared).predict_proba(X_new)
print(f"They differ by {np.abs(sampled - library.predict_proba(X_new)).max():.3f} at most.")

# %% [markdown] tags=["solution"]
# Only the variance changes: it loses its "group" dimension, and so is no longer indexed by `codes`.

# %% [markdown]
# ### Exercise 3
#
# Would the model pass its check if the second feature were the log of the biopsies' "mean area"?
# Pass the logs of "mean radius" and "mean area" for the same 24 rows to `correlation`, and compare
# the result with `imagined`, which does not depend on the features' means or scales. What would the
# fault do to the probabilities?

# %% tags=["solution"]
with_area = np.log(biopsies.data.loc[X.index, ["mean radius", "mean area"]])
print(f"The real correlation is {correlation(with_area.to_numpy()):.3f}.")
print(f"The largest imagined one is {imagined.max():.3f}.")

# %% [markdown] tags=["solution"]
# It would fail. Area is all but a function of radius, and a model that takes them as independent
# counts the same evidence twice. Its probabilities would be overconfident, and the remedy is a full
# covariance or one feature fewer.

# %% [markdown]
# ## Further reading
#
# - Bishop, *Pattern Recognition and Machine Learning*, chapter 11, on sampling methods.
# - The manual's [PyMC and ArviZ](../docs/pymc.md), on priors of your own and comparing models.
