# %%
import bayesmodels as bm

expert = bm.ConjugatePrior(mean=130, mean_strength=2, covariance=15**2, strength=5, pooling=0)
clf = bm.GaussianClassifier(prior=expert).fit(
    [[150], [170], [110], [120]], ["ill"] * 2 + ["well"] * 2
)
print(clf.means_.ravel().round(1).tolist())

# %%
from sklearn.datasets import make_moons

X, y = make_moons(400, noise=0.15, random_state=0)
models = {"Gaussian": bm.GaussianClassifier(), "kernels": bm.DensityClassifier(bm.KernelDensity())}
for name, clf in models.items():
    print(f"{name}: {clf.fit(X[:200], y[:200]).score(X[200:], y[200:]):.1%} of new cases right")
