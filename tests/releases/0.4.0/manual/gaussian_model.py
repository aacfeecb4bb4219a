# %%
import bayesmodels as bm

prior = bm.ConjugatePrior(mean=130, mean_strength=2, covariance=15**2, strength=5, pooling=0)
clf = bm.GaussianClassifier(prior=prior).fit([[150], [170], [110], [120]], [1, 1, 0, 0])
print(clf.means_.ravel().round(1).tolist())
