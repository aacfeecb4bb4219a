# %% [markdown]
# # 4. Maximum likelihood and bias
#
# We have weighed eight parts from a machine. What is the variance of their weight? The most natural
# estimate is too small on average. This lesson shows why, and how much that matters.
#
# By the end, you will be able to:
#
# - derive the maximum-likelihood estimates of a Gaussian's mean and variance;
# - explain their bias, and correct it;
# - give an interval for a variance that holds the truth as often as it claims.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

import bayesmodels as bm
from bayesmodels import plots

SEED = 0
weights = pd.DataFrame({"weight (g)": [49.1, 52.3, 50.8, 47.6, 51.9, 50.2, 53.4, 48.7]})

# %% [markdown]
# ## Maximising the likelihood
#
# The *likelihood* is the density of the $n$ rows, read as a function of the parameters
# $\theta = (\mu, \sigma^2)$:
#
# $$L(\theta) = \prod_{i=1}^{n} \mathcal{N}(x_i \mid \mu, \sigma^2).$$
#
# The *maximum-likelihood estimate* (MLE) is where it peaks. Its logarithm peaks at the same place,
# and is easier to differentiate:
#
# $$\log L = -\frac{n}{2} \log (2 \pi \sigma^2) - \frac{1}{2 \sigma^2} \sum_i (x_i - \mu)^2,$$
#
# $$\frac{\partial \log L}{\partial \mu} = \frac{1}{\sigma^2} \sum_i (x_i - \mu), \qquad
#   \frac{\partial \log L}{\partial \sigma^2}
#   = -\frac{n}{2 \sigma^2} + \frac{1}{2 \sigma^4} \sum_i (x_i - \mu)^2.$$
#
# The first derivative is zero when $\mu$ is the sample mean $m$. Put that into the second, and it
# is zero when $\sigma^2$ is the sum of squares $S$ over $n$:
#
# $$\hat\mu = m, \qquad \hat\sigma^2 = \frac{S}{n}, \qquad S = \sum_{i=1}^{n} (x_i - m)^2.$$
#
# PyMC finds the same peak by numerical search.

# %%
for engine in ("exact", "pymc"):
    mle = bm.GaussianDensity(method="mle", engine=engine).fit(weights)
    peak = mle.means_.item(), mle.covariances_.item()
    print(f"{engine:6} mean {peak[0]:.4f}, variance {peak[1]:.4f}")

# %% tags=["plot"]
mean, variance = np.meshgrid(np.linspace(48, 53, 200), np.linspace(0.3, 14, 200))
log_l = sum(stats.norm.logpdf(x, mean, np.sqrt(variance)) for x in weights["weight (g)"])
figure, ax = plt.subplots(figsize=(6.5, 3.8), layout="constrained")
levels = np.linspace(0, 1, 11)
shading = ax.contourf(mean, variance, np.exp(log_l - log_l.max()), levels, cmap="Greys")
figure.colorbar(shading, label="likelihood, as a share of its peak")
ax.plot(*peak, "o", color="#0072B2", mec="white", ms=9, label="MLE")
ax.set(xlabel="mean", ylabel="variance")
ax.legend(frameon=False)
plt.show()

# %% [markdown]
# *Figure 1. The likelihood of the eight weights. It falls steeply towards small variances and
# slowly towards large ones, so most of the plausible variances lie above the peak.*
#
# ## Why it runs low
#
# The squares are measured from the sample's own mean, which is closer to the sample than the true
# mean is. With one row the two coincide: $m = x_1$, so the MLE is zero whatever the truth. In
# general the MLE is *biased*, and the factor $n / (n - 1)$ corrects it:
#
# $$\mathrm{E}[\hat\sigma^2] = \frac{n - 1}{n}\, \sigma^2, \qquad
#   s^2 = \frac{n}{n - 1}\, \hat\sigma^2 = \frac{S}{n - 1}.$$
#
# We check this with 20,000 samples of each size, from a Gaussian whose variance is 1.

# %%
study = bm.bias_study(random_state=SEED)
print("Mean estimate of a variance of 1:")
print(study["mean"].unstack()[["mle", "unbiased"]].round(2))

# %% [markdown]
# ## The whole posterior
#
# A Bayesian keeps every variance, each weighted by its likelihood and a prior. The *reference*
# prior $p(\mu, \sigma^2) \propto 1 / \sigma^2$ favours no location and no scale. Under it,
#
# $$S / \sigma^2 \sim \chi^2_{n - 1}, \qquad \mathrm{E}[\sigma^2 \mid x] = \frac{S}{n - 3}.$$
#
# The $n - 1$ shows that the posterior has already allowed for the unknown mean, so it needs no
# correction. The $n - 3$ comes from its long right tail: a few rows cannot rule out a very large
# variance. That makes the posterior's mean $(n - 1) / (n - 3)$ times $s^2$, which is 1.4 here, 2
# with five rows, and infinite with three. So report an interval instead. The *highest-density
# interval* (HDI) is the shortest that holds 94% of the posterior.

# %%
posterior = bm.GaussianDensity(prior=bm.ReferencePrior(), random_state=SEED).fit(weights)
columns = ["mle", "unbiased", "mean", "mcse_mean", "hdi_low", "hdi_high"]
print(posterior.summary().loc["variance", columns].round(2))
squares = 8 * weights["weight (g)"].var(ddof=0)
print(f"The formula for the mean gives {squares / (8 - 3):.2f}.")
plots.variance_posterior(posterior)
plt.show()

# %% [markdown]
# *Figure 2. The correction for bias is small beside the width of the posterior.*
#
# The summary's mean differs a little from the formula's, because it is the mean of 4,000 *draws*,
# which are values picked at random from the posterior. `mcse_mean` is the size of that *Monte Carlo
# error*.
#
# ## Which intervals cover?
#
# An interval of 94% should hold the truth in 94% of samples, which is called its *coverage*. We
# test three kinds on samples of eight. The *Wald* interval is an estimate plus or minus 1.88 times
# its *standard error*, which is its standard deviation over repeated samples. The posterior's
# *equal-tailed* interval leaves 3% on each side, and is the very same as the classical chi-squared
# interval. The third is the HDI. Each end of each interval is a fixed multiple of $S$.

# %%
wald = 1 + stats.norm.ppf([0.03, 0.97]) * np.sqrt(2 / 7)
multiples = {
    "Wald, about the MLE": wald / 8,
    "Wald, about the unbiased estimate": wald / 7,
    "equal-tailed, or chi-squared": 1 / stats.chi2.ppf([0.97, 0.03], 7),
    "HDI": posterior.summary().loc["variance", ["hdi_low", "hdi_high"]].iloc[0] / squares,
}
many_squares = 8 * np.random.default_rng(SEED).normal(size=(20_000, 8)).var(axis=1)
for name, (low, high) in multiples.items():
    covered = (low * many_squares <= 1) & (high * many_squares >= 1)
    print(f"{name:34} covers {covered.mean():.0%}")

# %% [markdown]
# Wald's intervals fail because they are symmetric, where the estimate's distribution is skewed.
# Both of the posterior's intervals cover as they state.

# %%
plots.bias_study(study.query("estimator in ['mle', 'unbiased']"))
plt.show()

# %% [markdown]
# *Figure 3. The unbiased estimate is right on average (left), but the MLE has a smaller squared
# error (middle). On the right, the lines are Wald's intervals about each estimate, which cover too
# seldom, and the rings are the chi-squared interval.*

# %% [markdown]
# ## Recap
#
# - The MLE of a variance is $S / n$. It runs low by the factor $(n - 1) / n$, because the mean was
#   fitted to the same rows.
# - With few rows, that bias is small beside the uncertainty, so an interval matters more than the
#   correction.
# - The posterior needs no correction, and its intervals cover where Wald's do not.
#
# ## Exercises
#
# ### Exercise 1
#
# Which divisor $c$ gives $S / c$ the least mean squared error, which is the mean of $(S / c -
# \sigma^2)^2$ over repeated samples? Use the facts that $S$ has mean $(n
# - 1) \sigma^2$ and variance $2 (n - 1) \sigma^4$.

# %% [markdown] tags=["solution"]
# The mean squared error is the variance plus the squared bias:
#
# $$\frac{2 (n - 1) + (n - 1 - c)^2}{c^2}\, \sigma^4.$$
#
# Its derivative is zero at $c = n + 1$, where the error is $2 \sigma^4 / (n + 1)$.

# %% tags=["solution"]
errors = study["mse"].unstack().loc[[5, 10, 50], ["unbiased", "mle", "least_mse"]]
print(errors.assign(theory=2 / (errors.index + 1)).round(3))

# %% [markdown]
# ### Exercise 2
#
# The estimate $s^2$ is unbiased for the variance. Is its square root unbiased for the standard
# deviation? Simulate samples of five from a Gaussian whose standard deviation is 1.

# %% tags=["solution"]
s = np.random.default_rng(SEED).normal(size=(100_000, 5)).std(axis=1, ddof=1)
print(f"The mean of s squared is {np.mean(s**2):.2f}, and that of s is {s.mean():.2f}.")

# %% [markdown] tags=["solution"]
# It is not, since the mean of a square root is below the square root of the mean. Being unbiased
# does not survive a change of scale, whereas the MLE and an equal-tailed interval do.

# %% [markdown]
# ### Exercise 3
#
# The machine is out of order if the variance of its parts exceeds 9. How probable is that, given
# the eight weights? Use the draws in `posterior.posterior_["variance"]`, and check your answer with
# the chi-squared distribution. What would the MLE alone have told you?

# %% tags=["solution"]
print(f"From the draws:   {(posterior.posterior_['variance'] > 9).mean():.2f}")
print(f"From the formula: {stats.chi2.cdf(squares / 9, 7):.2f}")

# %% [markdown] tags=["solution"]
# The chance is about one in eight. The MLE is 3.4, which is far below 9, and so it hides a real
# risk.

# %% [markdown]
# ## Further reading
#
# - Bishop, *Pattern Recognition and Machine Learning*, chapters 1 and 2, on the Gaussian's MLE.
# - Duda, Hart and Stork, *Pattern Classification*, chapter 3, on maximum likelihood and bias.
