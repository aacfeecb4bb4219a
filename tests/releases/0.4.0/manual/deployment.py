# %%
import bayesmodels as bm
from sklearn.datasets import load_breast_cancer

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X, y = X[["mean radius", "mean texture"]], y.map({0: "ill", 1: "well"})
fitting, bounding, auditing = ((X[at::3], y[at::3]) for at in range(3))

clf = bm.GaussianClassifier(random_state=0).fit(*fitting)
loss = bm.Loss({"treat": {"ill": 0, "well": 2}, "discharge": {"ill": 10, "well": 0}})
loss = loss.with_reject(0.8, name="refer")
prevalence = {"ill": 0.2, "well": 0.8}
policy = bm.Policy(clf, loss, class_prior=prevalence, limits={"refer": 0.1}, unknown="refer")

# %%
safe = policy.bounded(*bounding, action="discharge", label="ill", rate=0.05)

# %%
print(safe.audit(*auditing).round(2))

# %%
safe.save("triage.nc")
print(bm.load("triage.nc").decide(X).identical(safe.decide(X)))
