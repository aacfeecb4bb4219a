# %%
import bayesmodels as bm
from sklearn.datasets import load_breast_cancer

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
print(bm.StackedClassifier().fit(X[::10], y[::10]).weights_.round(2).to_string())

# %%
from sklearn.datasets import make_moons

X, y = make_moons(400, noise=0.15, random_state=0)
for clf in (bm.GaussianClassifier(), bm.DensityClassifier(bm.KernelDensity())):
    print(clf.fit(X[:200], y[:200]).score(X[200:], y[200:]))
