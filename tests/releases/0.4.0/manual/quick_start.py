# %%
import bayesmodels as bm
from sklearn.datasets import load_iris

iris = load_iris(as_frame=True)
X, y = iris.data, iris.target.map(dict(enumerate(iris.target_names)))
clf = bm.GaussianClassifier(random_state=0).fit(X[::5], y[::5])
new = X.loc[[1, 72, 138]]
print(clf.classes_, clf.predict_proba(new).round(2), sep="\n")

# %%
loss = bm.Loss.zero_one(clf.classes_).with_reject(0.15, name="ask")
print(bm.to_frame(clf.decide(new, loss))[["decision", "expected_loss"]].round(2))
bm.plots.decision_regions(clf, X, y, loss, features=["petal length (cm)", "petal width (cm)"])

# %%
print(bm.to_frame(clf.uncertainty(new))[["aleatoric", "epistemic"]].round(2))

# %%
models = {"MLE": bm.GaussianClassifier(method="mle"), "posterior": clf}
result = bm.compare(X, y, loss, models=models, train_sizes=[30], random_state=0)
print(result.table[["loss", "expected_loss"]].round(3))
