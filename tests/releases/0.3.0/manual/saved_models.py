# %%
import bayesmodels as bm

clf = bm.GaussianClassifier().fit([[0.0], [1.0], [3.0], [5.0]], ["a", "a", "b", "b"])
clf.save("model.nc")
loaded = bm.load("model.nc")
print("The same answers:", loaded.uncertainty([[2.0]]).identical(clf.uncertainty([[2.0]])))
