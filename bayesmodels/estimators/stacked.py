"""The package's own models, averaged by how well they predict held-out labels."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NoReturn, Self

import pandas as pd
import xarray as xr

from bayesmodels.data.labels import ColumnRoles, check_classes
from bayesmodels.data.reading import read_training
from bayesmodels.errors import InputError, check_choice, check_count, check_size, fix_seed
from bayesmodels.estimators.base import Classifier
from bayesmodels.reporting.checks import calibration, table_of, typicality
from bayesmodels.reporting.summary import describe_stack
from bayesmodels.stacking.fitting import fit_stack
from bayesmodels.stacking.stack_fit import StackFit


class StackedClassifier(Classifier):
    """The classifier to act on: several Gaussian and kernel models, weighted by held-out rows.

    It takes a table as it comes, with text, gaps, skew or more columns than rows. It needs no
    tuning and compiles nothing. Its uncertainty includes the disagreement between its models. It
    has no parameters to report: use `GaussianClassifier` for those.

    Parameters
    ----------
    categorical : "auto", None or list of columns
        As for `GaussianClassifier`.
    class_prior : "uniform" or mapping by label, optional
        The prevalence among new cases. By default it is learned from the classes' shares.
    draws : int
        The number in all, for `uncertainty` and intervals. Probabilities need none.
    random_state : int or NumPy generator, optional
        It affects only those draws.
    progressbar : "auto" or bool
        "auto" shows long work.
    censored : list of columns, optional
        In these, a cell such as "<0.7", ">500" or "2 to 5" is a censored value.

    Attributes
    ----------
    classes_ : ndarray of shape (K,)
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (D,)
        Only if the columns had text names.

    References
    ----------
    Yao, Vehtari, Simpson and Gelman (2018), "Using stacking to average Bayesian predictive
    distributions".

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> clf = StackedClassifier().fit(X[::5], y[::5])
    >>> round(float(clf.score(X[1::5], y[1::5])), 2)
    0.89
    """

    _fitted: StackFit
    __metadata_request__fit: ClassVar = {"groups": True}  # so that a pipeline passes them on

    def __init__(
        self,
        *,
        categorical: str | Iterable[Any] | None = "auto",
        class_prior: str | Mapping[Any, float] | None = None,
        draws: int = 4000,
        random_state: Any = None,
        progressbar: bool | str = "auto",
        censored: Iterable[Any] | None = None,
    ) -> None:
        self.categorical = categorical
        self.class_prior = class_prior
        self.draws = draws
        self.random_state = random_state
        self.progressbar = progressbar
        self.censored = censored

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Learn from labelled rows.

        Parameters
        ----------
        X : table of shape (N, D)
            NaN marks a missing value. Text is categorical.
        y : vector of shape (N,)
        sample_weight : vector of shape (N,), optional
            Frequencies: a weight of 3 is three copies of the row.
        groups : vector of shape (N,), optional
            The subject of each row, if some were measured more than once. A subject's rows are
            then held out together, and count for less the more they are alike. The class
            prior stays that of the rows: for that of the subjects, give `class_prior`.
        """
        n_draws = check_count("draws", self.draws, least=2)
        check_size(n_draws * 16, "Even a small model's draws", "Use fewer draws.")
        seed = fix_seed(self.random_state)
        show = check_choice("progressbar", self.progressbar, ("auto", True, False))
        roles = ColumnRoles.of(self.get_params())
        training = read_training(X, y, sample_weight, groups=groups, roles=roles)
        check_classes(training.classes, training.counts)
        options: dict[str, Any] = {
            "class_prior": self.class_prior,
            "n_draws": n_draws,
            "seed": seed,
        }
        return self._commit(fit_stack(training, **options, progressbar=show))

    @property
    def weights_(self) -> pd.Series:
        """The weight of each kind of model, by a plain description, with the heaviest first."""
        return self._model.family_weights.sort_values(ascending=False)

    @property
    def held_out_(self) -> pd.Series:
        """The "log loss" and "error rate" on the held-out rows that set the weights.

        They are optimistic, since the stack was tuned on those rows: `compare` gives fair scores.
        They are NaN if the rows had bounds, since the values that stand in would flatter them more.
        """
        return self._model.held_out.rename("optimistic tuning score")

    def value_of_rows(self, rows: Any, loss: Any = None) -> NoReturn:
        """Refuse, since the stack has no sound forecast; see `GaussianClassifier.value_of_rows`."""
        raise InputError(
            "The stack cannot forecast what more rows are worth: on real tables, a learning curve "
            "from its own rows found only a quarter of the gain. Ask a GaussianClassifier for a "
            "rough figure, or measure the curve so far by compare, with train_sizes=."
        )

    def check(self, X: Any, y: Any) -> pd.DataFrame:
        """Test whether the probabilities are calibrated, on rows (N, D) that it has not seen.

        The table is that of `GaussianClassifier.check`, with only the row for `calibration`, since
        the stack assumes no one shape for the classes.
        """
        rows = self._read(X).labelled(y, self.classes_)
        if self._model.has_seen(rows):
            raise InputError(
                "Many of these rows are the stack's training rows, which would flatter it. Use "
                "rows that were held out, or cross-validate it with compare."
            )
        return table_of([calibration(self._model, rows, None, self.progressbar)])

    def typicality(self, X: Any) -> xr.DataArray:
        """Return how ordinary each of the cases (N, D) is; see `GaussianClassifier.typicality`."""
        return typicality(self._model.gaussian, self._read(X), self._model.distance_calibration)

    @property
    def _model(self) -> StackFit:
        self._require_fit()
        return self._fitted

    def __str__(self) -> str:
        if not self.__sklearn_is_fitted__():
            return repr(self)
        return f"{type(self).__name__}: " + "\n  ".join(describe_stack(self._model))
