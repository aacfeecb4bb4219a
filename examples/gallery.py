# %% [markdown]
# # Gallery of plots
#
# This page draws every function in `bayesmodels.plots`. All but `explore` take `ax=` and return the
# Axes that they drew on, so you can arrange and restyle them with matplotlib. The data are the
# Wisconsin breast-cancer biopsies that come with scikit-learn, and the costs are illustrative.

# %%
import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.model_selection import train_test_split

import bayesmodels as bm
from bayesmodels import plots

data = load_breast_cancer(as_frame=True)
X = data.data[["mean radius", "mean texture", "mean smoothness"]]
y = data.target.map({0: "malignant", 1: "benign"})
X_few, X_new, y_few, y_new = train_test_split(X, y, train_size=40, stratify=y, random_state=0)
pair = ["mean radius", "mean texture"]

costs = bm.Loss(
    {"treat": {"malignant": 0, "benign": 2}, "discharge": {"malignant": 10, "benign": 0}}
)
loss = costs.with_reject(0.5, name="refer")
clf = bm.GaussianClassifier(random_state=0).fit(X_few, y_few)
mle = bm.GaussianClassifier(method="mle").fit(X_few, y_few)

# %% [markdown]
# ## Decisions
#
# ### `decision_regions`
#
# The shading shows the best action over two features. Any other features are integrated out.

# %%
plots.decision_regions(clf, X_few, y_few, loss, features=pair)
plt.show()

# %% [markdown]
# ### `bayes_theorem`
#
# Along one feature, the likelihoods become joint densities, then probabilities, and then actions.

# %%
plots.bayes_theorem(clf, loss, feature="mean radius")
plt.show()

# %% [markdown]
# ### `reasons`
#
# Each of a case's values moves its odds, from the prior to the conclusion.

# %%
plots.reasons(clf.reasons(X_new.head(1), towards="malignant"))
plt.show()

# %% [markdown]
# ### `explore`
#
# In a window or a live notebook, you can click to add rows and drag the costs.

# %%
explorer = plots.explore(X_few, y_few, features=pair, positive="malignant", show=False)
plt.show()

# %% [markdown]
# ## Uncertainty
#
# ### `uncertainty_maps`
#
# The total doubt is split into the overlap of the classes and our ignorance of their parameters.

# %%
plots.uncertainty_maps(clf, X_few, y_few, features=pair)
plt.show()

# %% [markdown]
# ### `uncertainty_by_size`
#
# More training rows remove only the epistemic part.

# %%
fits = {n: bm.GaussianClassifier(random_state=0).fit(X_new[:n], y_new[:n]) for n in (20, 100, 500)}
plots.uncertainty_by_size({n: fit.uncertainty(X_few) for n, fit in fits.items()})
plt.show()

# %% [markdown]
# ### `value_of_rows`
#
# What more labelled rows would save over the future cases is set against their price.

# %%
plots.value_of_rows(clf.value_of_rows([10, 30, 100, 300], loss), price=1, cases=5000)
plt.show()

# %% [markdown]
# ### `boundary_fan`
#
# Each posterior draw has a boundary of its own, where the MLE has only one.

# %%
plots.boundary_fan(clf, mle, X_few, y_few, features=pair)
plt.show()

# %% [markdown]
# ### `variance_posterior`
#
# The posterior of one variance stands beside its MLE and the correction for bias.

# %%
classical = bm.GaussianClassifier(covariance="diagonal", prior=bm.ReferencePrior(), random_state=0)
plots.variance_posterior(classical.fit(X_few, y_few), label="malignant", feature="mean radius")
plt.show()

# %% [markdown]
# ## Judging a rule
#
# ### `learning_curves`
#
# Each model's held-out loss is drawn against the number of training rows.

# %%
models = {"MLE": mle, "posterior": clf}
comparison = bm.compare(X, y, loss, models=models, train_sizes=[16, 40, 160], random_state=0)
plots.learning_curves(comparison)
plt.show()

# %% [markdown]
# ### `differences`
#
# A paired difference whose interval holds zero is within noise.

# %%
plots.differences(comparison)
plt.show()

# %% [markdown]
# ### `reliability`
#
# If the probabilities come true, the points lie on the diagonal.

# %%
plots.reliability(*comparison.predictions("posterior", train_size=40))
plt.show()

# %% [markdown]
# ### `reject_curve`
#
# The loss on the cases that are kept should fall as the most doubtful are set aside.

# %%
plots.reject_curve(y_new, clf.predictive(X_new), costs)
plt.show()

# %% [markdown]
# ### `decision_curve`
#
# A model is worth using at the thresholds where its net benefit is the highest.

# %%
plots.decision_curve(y_new, clf.predictive(X_new), positive="malignant")
plt.show()

# %% [markdown]
# ### `roc`
#
# The curve shows every threshold on a score, and the point is the one of least loss.

# %%
plots.roc(bm.roc(y_new, clf.predict_proba(X_new)[:, 1], costs, positive="malignant"))
plt.show()

# %% [markdown]
# ### `class_checks`
#
# Each class's rows lie under the density that the model predicts for them.

# %%
plots.class_checks(clf, X_new, y_new)
plt.show()

# %% [markdown]
# ## Reports
#
# ### `contrasts`
#
# Each feature's effect size has its posterior interval, beside the classical one.

# %%
reported = bm.GaussianClassifier(prior=bm.ReferencePrior(), random_state=0).fit(X, y)
plots.contrasts(reported.contrasts())
plt.show()

# %% [markdown]
# ### `canonical`
#
# Three kinds of wine lie in the plane that best parts them. Each arrow shows how a feature runs.

# %%
wine, kind = load_wine(return_X_y=True, as_frame=True)
plots.canonical(bm.GaussianClassifier(random_state=0).fit(wine, kind), wine, kind)
plt.show()

# %% [markdown]
# ## Estimates
#
# ### `bias_study`
#
# Four estimates of a variance are judged over repeated samples.

# %%
plots.bias_study(bm.bias_study(random_state=0))
plt.show()

# %% [markdown]
# ### `smoothing`
#
# Densities of one feature stand side by side.

# %%
radius = X[["mean radius"]]
kernels = {f"bandwidth {h}": bm.KernelDensity(bandwidth=h).fit(radius) for h in (0.1, 0.6, 3)}
plots.smoothing(kernels, radius)
plt.show()

# %% [markdown]
# ### `fisher_and_pca`
#
# The direction that best parts the classes is set beside the one of most variance.

# %%
plots.fisher_and_pca(bm.FisherDiscriminant().fit(X[pair], y), X[pair], y)
plt.show()
