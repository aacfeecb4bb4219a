# %%
import numpy as np
import bayesmodels as bm

truth = bm.GaussianClassifier.from_parameters([[2, 0], [0, 0]], np.eye(2), "uniform")
X, y = truth.sample(30, random_state=0)
clf = bm.GaussianClassifier(random_state=0).fit(X, y)
bm.plots.uncertainty_maps(clf, X, y, xlim=(-5, 7), ylim=(-6, 6), vmax=0.7)

# %%
print(clf.typicality([[0.5, 0], [7, 0]]).values.round(2).tolist())

# %%
print(clf.value_of_rows([30, 300]).to_pandas().round(3))
