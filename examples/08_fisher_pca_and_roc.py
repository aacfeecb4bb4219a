# %% [markdown]
# # 8. Which single direction best tells two classes apart?
#
# The first principal component keeps the most variance, but never looks at the labels. Fisher's
# direction has the most distance between the classes for the spread within them.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.decomposition import PCA

import bayesmodels as bm
from bayesmodels import plots

means = pd.DataFrame([[0.6, -0.6], [-0.4, 0.6]], ["ill", "well"], ["first marker", "second marker"])
truth = bm.GaussianClassifier.from_parameters(means, [[4, 3.4], [3.4, 4]], [0.35, 0.65])
(X, y), (X_test, y_test) = truth.sample(300, random_state=0), truth.sample(1000, random_state=1)
fisher, pca = bm.FisherDiscriminant().fit(X, y), PCA(1).fit(X)

# %% [markdown]
# A ROC curve shows every threshold on a score. Only a loss and a prevalence can pick one.

# %%
loss = bm.Loss({"treat": {"ill": 0, "well": 1}, "discharge": {"ill": 8, "well": 0}})
curves = {
    "Fisher": bm.roc(y_test, -fisher.transform(X_test), loss, positive="ill"),
    "PCA": bm.roc(y_test, pca.transform(X_test), loss, positive="ill"),
}
for name, curve in curves.items():
    print(f"{name:7}{curve}")

# %%
figure = plt.figure(figsize=(12, 8), layout="constrained")
top, bottom = figure.subfigures(2, 1)
plots.fisher_and_pca(fisher, X, y, ax=top.subplots(1, 3))
for ax, (name, curve) in zip(bottom.subplots(1, 2), curves.items(), strict=True):
    plots.roc(curve, ax=ax).set_title(f"{name}, on new cases")
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/08_fisher_pca_and_roc.png", dpi=110)

# %% [markdown]
# **Lesson.** The direction of most variance can be almost useless for a decision. The area under
# the curve judges a score; the operating point, which moves with the costs, judges a rule.
#
# **Exercise.** Multiply one marker by 100. Which direction's area changes, and why? Then pass
# `class_prior={"ill": 0.01, "well": 0.99}` to `roc` and watch the operating point move.
