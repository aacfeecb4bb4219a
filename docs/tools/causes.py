"""Is the gain over the MLE due to the prior, or to averaging? It also draws the README's picture.

python docs/tools/causes.py
"""

import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import StratifiedShuffleSplit

import bayesmodels as bm

PICTURE = Path(__file__).parents[1] / "pictures" / "causes.png"
TRAINING_SETS = 200
LOSS = bm.Loss({"treat": {"ill": 0, "well": 2}, "discharge": {"ill": 10, "well": 0}})
LOSS = LOSS.with_reject(0.5, name="refer")
MODELS = {
    "MLE": bm.GaussianClassifier(method="mle"),
    "averaging alone": bm.GaussianClassifier(prior=bm.ReferencePrior(), temperature=1),
    "prior alone": bm.GaussianClassifier(method="posterior_mean", temperature=1),
    "both": bm.GaussianClassifier(temperature=1),
    "default": bm.GaussianClassifier(),
}


def biopsies() -> tuple[pd.DataFrame, pd.Series]:
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    return X[["mean radius", "mean texture", "mean smoothness"]], y.map({0: "ill", 1: "well"})


def losses(X: pd.DataFrame, y: pd.Series) -> pd.DataFrame:
    """Return each model's expected and realised loss on the rest, for each training set of 29."""
    found = {}
    splits = StratifiedShuffleSplit(TRAINING_SETS, train_size=29, random_state=0).split(X, y)
    for number, (train, test) in enumerate(splits):
        for name, model in MODELS.items():
            model.fit(X.iloc[train], y.iloc[train])
            found[name, number] = {
                "expected": model.decide(X.iloc[test], LOSS)["expected_loss"].mean().item(),
                "realised": -bm.loss_scorer(LOSS)(model, X.iloc[test], y.iloc[test]),
            }
    return pd.DataFrame.from_dict(found, orient="index").rename_axis(["model", "set"])


def table(found: pd.DataFrame) -> pd.DataFrame:
    realised = found["realised"].unstack("model")
    means = found.groupby("model", sort=False).mean()
    means["standard error"] = realised.sem()
    means["worst tenth"] = realised.quantile(0.9)
    means["beats the MLE"] = realised.lt(realised["MLE"], axis=0).mean()
    return means


def draw(X: pd.DataFrame, y: pd.Series, means: pd.DataFrame) -> None:
    figure, axes = plt.subplots(1, 3, figsize=(10.5, 3.5), layout="constrained")
    rows = X[::20], y[::20]
    for ax, name, title in zip(axes, ("MLE", "default"), ("MLE", "posterior"), strict=False):
        bm.plots.decision_regions(MODELS[name].fit(*rows), *rows, LOSS, features=[0, 1], ax=ax)
        ax.set_title(title)
        for ellipse in list(ax.lines):
            ellipse.remove()
        legend = ax.get_legend()
        legend.remove()
    names = [text.get_text().removeprefix("action: ") for text in legend.get_texts()]
    handles = legend.legend_handles[:-1]  # all but the ellipse
    figure.legend(handles, names[:-1], loc="outside lower left", ncols=5, frameon=False)
    bars = means[["expected", "realised"]].rename(index=lambda name: name.replace(" ", "\n"))
    bars.plot.bar(ax=axes[2], rot=0, color=["#BBBBBB", "#222222"], xlabel="", width=0.7)
    axes[2].set(title=f"over {TRAINING_SETS} training sets", ylabel="mean loss on new patients")
    axes[2].margins(y=0.15)
    axes[2].tick_params(axis="x", labelsize="small")
    axes[2].legend(frameon=False, ncols=2, loc="upper center")
    figure.savefig(PICTURE, dpi=110)


if __name__ == "__main__":
    warnings.simplefilter("ignore", bm.BayesModelsWarning)  # the MLE's overconfidence is the point
    X, y = biopsies()
    means = table(losses(X, y))
    print(means.round(3).to_string())
    draw(X, y, means)
