# %%
import bayesmodels as bm
from sklearn.datasets import load_wine
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

pipeline = Pipeline([("select", SelectKBest()), ("clf", bm.GaussianClassifier())])
scoring = bm.loss_scorer(bm.Loss.zero_one([0, 1, 2]).with_reject(0.2))
search = GridSearchCV(pipeline, {"select__k": [2, 8]}, scoring=scoring)
print(search.fit(*load_wine(return_X_y=True)).best_params_)
