# %% [markdown]
# # The gallery's script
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
y = data.target.map({0: "ill", 1: "well"})
X_few, X_new, y_few, y_new = train_test_split(X, y, train_size=40, stratify=y, random_state=0)
pair = ["mean radius", "mean texture"]

costs = bm.Loss({"treat": {"ill": 0, "well": 2}, "discharge": {"ill": 10, "well": 0}})
loss = costs.with_reject(0.5, name="refer")
clf = bm.GaussianClassifier(random_state=0).fit(X_few, y_few)
mle = bm.GaussianClassifier(method="mle").fit(X_few, y_few)

# %% [markdown]
# ## Decisions
#
# ### `decision_regions`

# %%
plots.decision_regions(clf, X_few, y_few, loss, features=pair)
plt.show()

# %% [markdown]
# *Figure. The shading is the best action over two features, with the third integrated out. Patients
# with a small radius are discharged, those with a large one are treated, and the grey strip between
# is referred.*
#
# ### `bayes_theorem`

# %%
plots.bayes_theorem(clf, loss, feature="mean radius")
plt.show()

# %% [markdown]
# *Figure. Along one feature, the likelihoods become joint densities, then probabilities, and then
# actions. A miss is dear, so only a radius below about 11 is discharged.*
#
# ### `reasons`

# %%
plots.reasons(clf.reasons(X_new.head(1), towards="ill"))
plt.show()

# %% [markdown]
# *Figure. This patient's chance of illness starts at 38%. Their low smoothness halves it, and their
# other two values cancel.*
#
# ### `explore`

# %%
explorer = plots.explore(X_few, y_few, features=pair, positive="ill", show=False)
plt.show()

# %% [markdown]
# *Figure. In a window or a live notebook, you can click to add rows and drag the costs. Here it is
# a still picture.*
#
# ## Uncertainty
#
# ### `uncertainty_maps`

# %%
plots.uncertainty_maps(clf, X_few, y_few, features=pair)
plt.show()

# %% [markdown]
# *Figure. The uncertainty lies along the boundary. It is aleatoric where the classes' rows meet,
# and epistemic above and below them. The third map has a finer scale.*
#
# ### `uncertainty_by_size`

# %%
fits = {n: bm.GaussianClassifier(random_state=0).fit(X_new[:n], y_new[:n]) for n in (20, 100, 500)}
plots.uncertainty_by_size({n: fit.uncertainty(X_few) for n, fit in fits.items()})
plt.show()

# %% [markdown]
# *Figure. The epistemic part falls as rows are added. The aleatoric part does not: here it rises,
# since the first 20 rows happened to overlap little.*
#
# ### `value_of_rows`

# %%
plots.value_of_rows(clf.value_of_rows([10, 30, 100, 300], loss), price=1, cases=5000)
plt.show()

# %% [markdown]
# *Figure. At a price of 1 for each row and with 5,000 future cases, the best of the four offers is
# 30 more rows. Beyond about 100, they cost more than they save.*
#
# ### `boundary_fan`

# %%
plots.boundary_fan(clf, mle, X_few, y_few, features=pair)
plt.show()

# %% [markdown]
# *Figure. Each posterior draw has a boundary of its own, and they fan out away from the rows. The
# MLE's lies close to the averaged one here, but it shows none of that uncertainty.*
#
# ### `variance_posterior`

# %%
classical = bm.GaussianClassifier(covariance="diagonal", prior=bm.ReferencePrior(), random_state=0)
plots.variance_posterior(classical.fit(X_few, y_few), label="ill", feature="mean radius")
plt.show()

# %% [markdown]
# *Figure. From 15 rows, this variance could be anywhere from about 4 to 19. The correction for bias
# is small beside that.*
#
# ## Judging a rule
#
# ### `learning_curves`

# %%
models = {"MLE": mle, "posterior": clf}
comparison = bm.compare(X, y, loss, models=models, train_sizes=[16, 40, 160], random_state=0)
plots.learning_curves(comparison)
plt.show()

# %% [markdown]
# *Figure. With 16 rows the MLE loses over twice as much as the default model, which has a prior and
# also averages. With 160 they agree.*
#
# ### `differences`

# %%
plots.differences(comparison)
plt.show()

# %% [markdown]
# *Figure. The same comparison, as paired differences. Only at 16 rows is the interval clear of
# zero.*
#
# ### `reliability`

# %%
plots.reliability(*comparison.predictions("posterior", train_size=40))
plt.show()

# %% [markdown]
# *Figure. Calibrated probabilities lie on the diagonal. These are close to it, though patients
# who were given 43% of being well were so less often.*
#
# ### `reject_curve`

# %%
plots.reject_curve(y_new, clf.predictive(X_new), costs)
plt.show()

# %% [markdown]
# *Figure. The loss on the cases that are kept falls as the most uncertain are set aside. This fit
# is cautious, since it loses less than it expects to.*
#
# ### `decision_curve`

# %%
plots.decision_curve(y_new, clf.predictive(X_new), positive="ill")
plt.show()

# %% [markdown]
# *Figure. A model is worth using at the thresholds where its net benefit is the highest. This one
# beats treating all and treating none at nearly every threshold.*
#
# ### `roc`

# %%
plots.roc(bm.roc(y_new, clf.predict_proba(X_new)[:, 0], costs, positive="ill"))
plt.show()

# %% [markdown]
# *Figure. The curve shows every threshold on the probability of illness. A miss is dear, so the
# point of least loss accepts 13% false alarms to catch 96% of the ill.*
#
# ### `class_checks`

# %%
plots.class_checks(clf, X_new, y_new)
plt.show()

# %% [markdown]
# *Figure. Each class's new rows lie under the density that the model predicts for them. The radius
# fits worst: the well vary less than predicted, and the ill have a long tail.*
#
# ## Reports
#
# ### `contrasts`

# %%
reported = bm.GaussianClassifier(prior=bm.ReferencePrior(), random_state=0).fit(X, y)
plots.contrasts(reported.contrasts())
plt.show()

# %% [markdown]
# *Figure. The well are lower in all three features, and by two standard deviations in radius. With
# so many rows, the posterior and the classical intervals agree.*
#
# ### `canonical`

# %%
wine, kind = load_wine(return_X_y=True, as_frame=True)
plots.canonical(bm.GaussianClassifier(random_state=0).fit(wine, kind), wine, kind)
plt.show()

# %% [markdown]
# *Figure. Three kinds of wine lie in the plane that best parts them, and hardly overlap. Each arrow
# shows how a feature runs.*
#
# ## Estimates
#
# ### `bias_study`

# %%
plots.bias_study(bm.bias_study(random_state=0))
plt.show()

# %% [markdown]
# *Figure. Of four estimates of a variance, only one is right on average, and it is not the one of
# least error. On the right, the posterior's interval is the chi-squared one and covers as stated.
# The others are Wald's, and do not.*
#
# ### `smoothing`

# %%
radius = X[["mean radius"]]
kernels = {f"bandwidth {h}": bm.KernelDensity(bandwidth=h).fit(radius) for h in (0.1, 0.6, 3)}
plots.smoothing(kernels, radius)
plt.show()

# %% [markdown]
# *Figure. The narrowest kernel follows the accidents of the sample, and the widest hides the
# shoulder at a radius of 20.*
#
# ### `fisher_and_pca`

# %%
plots.fisher_and_pca(bm.FisherDiscriminant().fit(X[pair], y), X[pair], y)
plt.show()

# %% [markdown]
# *Figure. The first principal component leans towards texture, which varies most. Fisher's
# direction follows the radius, and the classes overlap less along it.*
