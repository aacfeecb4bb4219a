# %%
import bayesmodels as bm
from sklearn.datasets import load_breast_cancer

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X, y = X[["mean radius", "mean texture"]], y.map({0: "ill", 1: "well"})
fitting, bounding, auditing = ((X[at::3], y[at::3]) for at in range(3))

clf = bm.StackedClassifier().fit(*fitting)
costs = bm.Loss({"treat": {"ill": 0, "well": 2}, "discharge": {"ill": 10, "well": 0}})
policy = bm.Policy(
    clf,
    costs.with_reject(0.8, name="refer"),
    class_prior={"ill": 0.2, "well": 0.8},
    limits={"refer": 0.1},
    unknown="refer",
)
policy.save("triage.nc", include_rows=True)
print(bm.load("triage.nc"))

# %%
safe = policy.bounded(*bounding, action="discharge", label="ill", rate=0.05)
print(str(safe).splitlines()[-1])
print("Cases barred from discharge:", safe.decide(auditing[0])["barred"].sum().item())

# %%
print(safe.audit(*auditing).round(2))

# %%
small = bm.GaussianClassifier(random_state=0).fit(X[::20], y[::20])
worth = small.value_of_rows([10, 30, 100, 300], costs)
print(worth.to_pandas().round(3))
bm.plots.value_of_rows(worth, price=2, cases=5000)
