# %% [markdown]
# # 6. Would more data settle this case?
#
# Doubt has two sources. Aleatoric doubt is overlap between the classes, and stays. Epistemic doubt
# is ignorance of the parameters, and goes with more data.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import bayesmodels as bm
from bayesmodels import plots

means = pd.DataFrame([[0, 0], [2.5, 0.5]], ["a", "b"], ["first", "second"])
truth = bm.GaussianClassifier.from_parameters(
    means, [[[1, 0], [0, 1]], [[2, 0], [0, 2]]], "uniform"
)
X, y = truth.sample(3000, random_state=0)
new = truth.sample(500, random_state=1)[0]
fits = {
    n: bm.GaussianClassifier(random_state=0).fit(X[:n], y[:n]) for n in (16, 50, 200, 800, 3000)
}

# %% [markdown]
# The epistemic part depends on the prior: a confident prior claims to know more.

# %%
for strength in (1, 10, 100):
    prior = bm.ConjugatePrior(pooling=0, strength=strength)
    clf = bm.GaussianClassifier(prior=prior, random_state=0).fit(X[:16], y[:16])
    print(
        f"strength {strength:3}: mean epistemic {clf.uncertainty(new)['epistemic'].mean():.3f} nats"
    )

# %% [markdown]
# Neither part detects outliers. Far away, the wider class wins under every draw.

# %%
cases = pd.DataFrame([[1.3, 0.2], [100, 100]], ["between the classes", "absurd"], means.columns)
found = bm.to_frame(fits[3000].uncertainty(cases))[["aleatoric", "epistemic"]]
print(found.assign(typicality=fits[3000].typicality(cases)).round(4))

# %%
figure, axes = plt.subplot_mosaic("abc;ddd", figsize=(11.5, 7), layout="constrained")
vague = bm.GaussianClassifier(prior=bm.ReferencePrior(), random_state=0).fit(X[:16], y[:16])
plots.uncertainty_maps(vague, X[:16], y[:16], ax=[axes[name] for name in "abc"])
plots.uncertainty_by_size({n: fit.uncertainty(new) for n, fit in fits.items()}, ax=axes["d"])
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/06_epistemic_and_aleatoric.png", dpi=110)

# %% [markdown]
# **Lesson.** High epistemic uncertainty says to gather more rows; high aleatoric uncertainty says
# to measure something else. Both assume that the case belongs to one of the classes. `typicality`
# checks that.
#
# **Exercise.** Pass a loss to `uncertainty`. Find a case with high `epistemic` but almost no
# `epistemic_loss`, and say why more data would not change what you do.
