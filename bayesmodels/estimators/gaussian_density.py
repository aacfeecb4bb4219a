"""One Gaussian for one sample."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np

from bayesmodels.data.arguments import is_auto
from bayesmodels.data.reading import CompleteRows, read_sample
from bayesmodels.data.sufficient_stats import class_statistics
from bayesmodels.data.tables import LabelledRows
from bayesmodels.errors import FitError, InputError, listing
from bayesmodels.estimators.base import ProperDensity, fit_density
from bayesmodels.estimators.gaussian_base import GaussianEstimator
from bayesmodels.priors import Prior


class GaussianDensity(ProperDensity, GaussianEstimator):
    """One Gaussian for one unlabelled sample: `GaussianClassifier` with a single class.

    Each of its arguments and attributes means what it does for the classifier, with K = 1 and the
    one label ``"all"``. With ``method="posterior"`` the density is the posterior predictive.

    Examples
    --------
    >>> density = GaussianDensity(method="mle").fit([[1.0], [2.0], [6.0]])
    >>> density.summary().loc["variance", ["mle", "unbiased"]].round(2).values.tolist()
    [[4.67, 7.0]]
    """

    def __init__(
        self,
        *,
        covariance: str = "full",
        method: str = "posterior",
        engine: str = "auto",
        prior: Prior | None = None,
        likelihood: str = "normal",
        draws: int = 1000,
        chains: int = 4,
        random_state: Any = None,
        progressbar: bool | str = "auto",
        sampler_kwargs: Mapping[str, Any] | None = None,
        categorical: str | Iterable[Any] | None = "auto",
        warp: str | Mapping[Any, Any] | None = None,
    ) -> None:
        self.covariance = covariance
        self.method = method
        self.engine = engine
        self.prior = prior
        self.likelihood = likelihood
        self.draws = draws
        self.chains = chains
        self.random_state = random_state
        self.progressbar = progressbar
        self.sampler_kwargs = sampler_kwargs
        self.categorical = categorical
        self.warp = warp

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from rows (N, D), with optional frequencies (N,). `y` is ignored."""
        return self._fit_all(read_sample, X, sample_weight)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add complete rows to those seen so far. The result is that of one `fit` to them all."""
        return self._fit_more(read_sample, X, sample_weight)

    def observed_model(self, X: Any, *, mean: Callable[[Any], Any] | None = None) -> Any:
        """Return the model with rows (N, D) observed; see `GaussianClassifier.observed_model`."""
        return self._exported.observed_model(LabelledRows.of(self._read(X)), mean)

    def to_arviz(self, X: Any) -> Any:
        """Return `idata_` with the rows (N, D), their log likelihood and predictive groups."""
        table = self._read(X)
        return self._exported.with_checks(LabelledRows.of(table), table.index, None, "joint")

    def _fit_class(self, members: LabelledRows, everyone: CompleteRows, seed: int) -> None:
        if self.categorical is not None and not is_auto(self.categorical):
            raise InputError(
                "Inside a DensityClassifier every column is numeric. Use "
                "GaussianClassifier(categorical=...) for categories."
            )
        varying = class_statistics(members, 1, correlated=False).varying()
        if not varying.all():
            flat = np.array(everyone.columns.pick(everyone.used), dtype=object)[~varying]
            raise FitError(
                f"column(s) {listing(flat)} are constant, so its density could not be compared "
                "with the others. Use GaussianClassifier."
            )
        fit_density(self.set_params(categorical=None), members)
