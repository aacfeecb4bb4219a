"""Class-conditional Gaussians, from maximum likelihood to the full posterior."""

from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesmodels.data.labels import (
    check_classes,
    declared_order,
    read_classes,
)
from bayesmodels.data.parsing import index_of
from bayesmodels.data.reading import read_subjects, read_training, read_weights
from bayesmodels.data.tables import Data
from bayesmodels.decision import Loss
from bayesmodels.distributions.base import FixedWeights
from bayesmodels.errors import FitError, InputError, check_choice, check_number, listing
from bayesmodels.estimators.base import ProperClassifier
from bayesmodels.estimators.dask import is_dask
from bayesmodels.estimators.gaussian_base import GaussianEstimator
from bayesmodels.inference.fitting import fit_gaussians
from bayesmodels.inference.gaussian_fit import GaussianFit, fit_from_parameters, fit_from_posterior
from bayesmodels.inference.solvers import read_settings
from bayesmodels.mixed.design import refuse_groups_across_classes
from bayesmodels.numerics import Array
from bayesmodels.priors import Prior
from bayesmodels.reporting.arviz_export import SCORES
from bayesmodels.reporting.canonical import canonical
from bayesmodels.reporting.checks import calibration, model_findings, table_of, typicality
from bayesmodels.reporting.contrasts import contrasts, read_contrasts
from bayesmodels.reporting.value_of_rows import value_of_rows


class GaussianClassifier(ProperClassifier, GaussianEstimator):
    """A Gaussian for each class, with decisions that average over what the data leave unknown.

    There is one PyMC model and three ways to solve it: in closed form, by Gibbs sampling, or by
    running PyMC.

    Parameters
    ----------
    covariance : {"full", "diagonal", "spherical"}
        Diagonal is naive Bayes. Spherical is one variance in the data's own units.
    shared_covariance : bool
        One covariance for all classes. Full and shared is linear discriminant analysis.
    method : {"posterior", "mle", "unbiased", "posterior_mean"}
        Average over the parameters, or plug in one estimate: with divisor n, with divisor n - 1
        (N and N - K if shared), or the posterior mean.
    engine : {"auto", "exact", "gibbs", "pymc"}
        "exact" uses the closed form and independent draws. "gibbs" serves missing values
        and mixed models with no compile. "pymc" uses an optimiser for the MLE and NUTS for the
        posterior. "auto" takes the first of these that serves, and skips "gibbs" if given
        `sampler_kwargs`.
    prior : HierarchicalPrior, ConjugatePrior, ReferencePrior, LKJPrior or CustomPrior, optional
        By default ``HierarchicalPrior()``. Unused by "mle" and "unbiased".
    likelihood : {"normal", "student_t"}
        The second is for data with outliers. Its degrees of freedom are learned.
    class_prior : "uniform" or mapping by label, optional
        By default it is learned: the classes' shares, or a Dirichlet posterior.
    temperature : "auto" or float >= 1
        "auto" calibrates a posterior's class probabilities on held-out training rows, and leaves
        "mle" and "unbiased" as they are. A number only divides the predictive log densities, so 1
        gives the plain posterior predictive.
    draws : int
        The draws in each chain, so that there are `draws * chains` in all.
    chains : int
        The number of chains.
    random_state : int or NumPy generator, optional
        `fit` always fixes and stores one seed, so a fitted model's answers repeat.
    progressbar : "auto" or bool
        "auto" announces a compile, and shows long work. `False` is silent.
    sampler_kwargs : mapping, optional
        Options of ``nutpie.sample``, such as `tune` and `target_accept`.
    categorical : "auto", None or list of columns
        Text, and categories whose levels are text, are always categorical. "auto" adds booleans,
        columns of two values, and every category dtype. A list adds those that it names.
    warp : "auto", "log" or mapping by column, optional
        Make skewed columns more nearly Gaussian. "auto" takes asinh((x - origin) / knee) where
        that clearly helps. A mapping gives "auto", "log" or a pair (origin, knee). Cases stay in
        your units, while parameters and priors are on the warped scale.
    covariates : list of columns, optional
        Numeric or text columns of X, such as age or site, that move the numeric features' means
        and are not themselves evidence of the class.
    shared_slopes : bool, optional
        Whether all classes have the same slopes on the covariates. By default they do if they share
        their covariance.
    random_effects : list of columns, optional
        Columns of X that name sites, plates, raters, or people who appear in several classes. Each
        level moves the means by an effect from a common distribution, so new levels are allowed.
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
    Geisser (1964), "Posterior odds for multivariate normal classifications".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> clf = GaussianClassifier(random_state=0).fit(X, y)
    >>> clf.decide(X[[0, 70, 149]])["decision"].values.tolist()
    [0, 2, 2]
    """

    _declared = False  # whether partial_fit has been told the classes
    # Groups that are given to split by may be sites, so they are passed on only by request.
    __metadata_request__fit: ClassVar = {"groups": False}

    def __init__(
        self,
        *,
        covariance: str = "full",
        shared_covariance: bool = False,
        method: str = "posterior",
        engine: str = "auto",
        prior: Prior | None = None,
        likelihood: str = "normal",
        class_prior: str | Mapping[Any, float] | None = None,
        temperature: float | str = "auto",
        draws: int = 1000,
        chains: int = 4,
        random_state: Any = None,
        progressbar: bool | str = "auto",
        sampler_kwargs: Mapping[str, Any] | None = None,
        categorical: str | Iterable[Any] | None = "auto",
        warp: str | Mapping[Any, Any] | None = None,
        covariates: Iterable[Any] | None = None,
        shared_slopes: bool | None = None,
        random_effects: Iterable[Any] | None = None,
        censored: Iterable[Any] | None = None,
    ) -> None:
        self.covariance = covariance
        self.shared_covariance = shared_covariance
        self.method = method
        self.engine = engine
        self.prior = prior
        self.likelihood = likelihood
        self.class_prior = class_prior
        self.temperature = temperature
        self.draws = draws
        self.chains = chains
        self.random_state = random_state
        self.progressbar = progressbar
        self.sampler_kwargs = sampler_kwargs
        self.categorical = categorical
        self.warp = warp
        self.covariates = covariates
        self.shared_slopes = shared_slopes
        self.random_effects = random_effects
        self.censored = censored

    @classmethod
    def from_parameters(
        cls, means: Any, covariances: Any, class_prior: Any, *, classes: Iterable[Any] | None = None
    ) -> Self:
        """Return a fitted classifier whose parameters are known.

        Parameters
        ----------
        means : array or DataFrame of shape (K, D), or (K,) for one feature
            A DataFrame names the features and, by its index, the classes.
        covariances : array of shape (K, D, D), or (D, D) if shared
            For one feature, one variance or one for each class will do.
        class_prior : sequence of length K, mapping by label, or "uniform"
        classes : sequence of length K, optional
            The class of each row of `means`. By default the mapping's keys, or 0, 1, 2 and so on.

        Examples
        --------
        >>> truth = GaussianClassifier.from_parameters([0, 2], 1.0, {"well": 0.5, "ill": 0.5})
        >>> truth.predict_proba([[1.0]]).round(2).tolist()
        [[0.5, 0.5]]
        """
        return cls._of(fit_from_parameters(means, covariances, class_prior, classes))

    @classmethod
    def from_posterior(
        cls,
        idata: Any,
        *,
        var_names: Mapping[str, str | None] | None = None,
        class_prior: Any = None,
    ) -> Self:
        """Return a fitted classifier from the draws of your own PyMC model.

        Parameters
        ----------
        idata : what pymc.sample returns, or its posterior as a Dataset
            It needs `mu` (label, feature); `cov` (label, feature, feature_bis) or `variance`
            (label, feature), without the dims over which it is shared; and `weight` (label). The
            coordinates of `mu` name the classes and the features.
        var_names : mapping, optional
            From those names to yours. Map "nu" too if the classes are Student-t; `cov` must
            still be the covariance, not the scale.
        class_prior : sequence of length K, mapping by label, or "uniform", optional
            Fixed class probabilities, in place of `weight`.
        """
        return cls._of(fit_from_posterior(idata, var_names, class_prior))

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Learn from labelled rows.

        Parameters
        ----------
        X : table of shape (N, D)
            An array, list, pandas or polars frame, xarray object or Dask collection. NaN marks a
            value that is missing at random, which is integrated out. Text is categorical.
        y : vector of shape (N,)
            Text, whole numbers or booleans.
        sample_weight : vector of shape (N,), optional
            Frequencies: a weight of 3 is three copies of the row.
        groups : vector of shape (N,), optional
            The subject of each row, if some were measured more than once. A subject's rows share
            an effect, with a covariance of its own, and the class prior and the categories count
            subjects. A subject has one class: for any other grouping, use `random_effects`.
        """
        if groups is not None and is_dask(X):
            raise InputError(
                "groups needs all the rows at once. Load them first, with X.compute()."
            )
        self._fit_all(partial(read_training, groups=groups), X, y, sample_weight)
        self._fitted = replace(self._fitted, class_order=declared_order(self.classes_.tolist(), y))
        self._declared = False
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add rows to those seen so far. The result is that of one `fit` to them all.

        While the rows allow no fit, as when a class has none yet, they are kept, and predictions
        raise `FitError`. The exception is a `ConjugatePrior` that owes nothing to the data, which
        speaks for any class that has no row. With it, `X` and `y` may be empty, so that the model
        is the prior itself.

        Parameters
        ----------
        X : table of shape (N, D)
            They may bring new levels and miss categories, but must miss no numeric value.
        y : vector of shape (N,)
            The label of each row.
        classes : sequence of length K, optional
            All the labels. Once they are given, any other is an error.
        sample_weight : vector of shape (N,), optional
            Frequencies, as for `fit`.
        """
        if classes is not None:
            if not isinstance(classes, Sized):
                raise InputError(f"classes must be a list of all the labels, not {classes!r}.")
            classes = read_classes(classes, index_of(None, len(classes)))[0]
        elif self._declared:
            classes = self.classes_
        self._fit_more(read_training, X, y, sample_weight, classes=classes)
        self._declared = classes is not None
        return self

    @property
    def temperature_(self) -> float:
        """The temperature in use."""
        return self._model.temperature

    def contrasts(
        self,
        against: Any = None,
        *,
        prob: float = 0.94,
        weights: Mapping[Any, float] | None = None,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """Tell how the classes differ, by the MLE, its bias correction and the posterior.

        Parameters
        ----------
        against : label, optional
            The class that the others are compared with. By default, each is compared with every
            earlier one: in the order of `classes_`, or in that of the labels' category dtype.
        prob : float in (0, 1)
            The mass of the intervals.
        weights : mapping from classes to numbers that add up to 0, optional
            One contrast of several classes, in place of the pairs, such as
            ``{"mild": 0.5, "severe": 0.5, "control": -1}``.
        simultaneous : bool
            Whether all the intervals of each quantity must hold together. The credible intervals
            then come from the joint draws, and the classical values have Bonferroni's adjustment.

        Returns
        -------
        pandas.DataFrame
            Indexed by `quantity`, `label`, `against` and `feature`. It has the columns of `summary`
            but for `prior_share`. `p_positive` is the posterior probability that the quantity is
            above its value for classes that are alike, and `p_value` tests that value.

            - `difference` of the means, or of a level's proportions.
            - `effect_size`, which is that over the root of the classes' mean variance.
            - `variance_ratio`, unless the covariance is shared.
            - `slope`: the difference of the slopes on a covariate, unless they are shared.
            - `distance`: Mahalanobis's, under the classes' mean covariance.

            All are adjusted for the terms of a mixed model, and are on the `scale` of any
            transformation. What does not exist is missing.

        See Also
        --------
        canonical, bayesmodels.plots.contrasts

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> clf = GaussianClassifier(shared_covariance=True, method="unbiased")
        >>> table = clf.fit(*load_iris(return_X_y=True)).contrasts(against=1)
        >>> table.loc["distance"]["unbiased"].round(1).tolist()
        [9.3, 4.1]
        """
        prob = check_number("prob", prob, 0, 1, strict=True)
        wanted = read_contrasts(self._model, against, weights)
        together = check_choice("simultaneous", simultaneous, (False, True))
        return contrasts(self._model, wanted, prob, together, self.progressbar)

    def canonical(self, *, prob: float = 0.94) -> xr.Dataset:
        """Find the few directions, or variates, in which the classes' means differ most.

        The classes count by their training rows or subjects, and their covariances are pooled.

        Parameters
        ----------
        prob : float in (0, 1)
            The mass of the highest-density intervals.

        Returns
        -------
        xarray.Dataset
            Over the numeric `feature`s and the min(D, K - 1) `variate`s, which count from 1.

            - `correlation` of each variate with the class, and its `share` of the separation.
            - `wilks_lambda` of a variate and all later ones. Its test has `f_value`,
              `numerator_dof`, `denominator_dof` and `p_value`.
            - `coefficient` of each feature, in within-class standard deviations, and its
              `structure`, which is its correlation with the variate over all classes.
            - `partial_lambda` and `partial_p_value` of what a feature adds to the others.

            These are classical. The posterior is in `correlation_mean`, `correlation_low`,
            `correlation_high`, and so on. `stability` is the mean correlation of a variate with
            its match in each draw. The tests need complete, normal and independent rows.

        Warns
        -----
        DataWarning
            If there are too few rows for the classical values, which are then NaN.

        See Also
        --------
        contrasts, FisherDiscriminant, bayesmodels.plots.canonical

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> clf = GaussianClassifier(method="unbiased").fit(*load_iris(return_X_y=True))
        >>> clf.canonical()["correlation"].values.round(3).tolist()
        [0.985, 0.471]
        """
        return canonical(self._model, check_number("prob", prob, 0, 1, strict=True))

    def value_of_rows(self, rows: Any, loss: Loss | None = None) -> xr.Dataset:
        """Forecast how far more labelled rows would lower the loss of each future case.

        They are worth buying if this, times the number of future cases, exceeds their price. The
        forecast takes the model as true, and the new rows and cases as complete and independent.

        Parameters
        ----------
        rows : int or sequence of ints
            The numbers of further rows, in all classes together, collected as the old ones were.
        loss : Loss, optional
            By default, 1 for each error. No cost may vary by case.

        Returns
        -------
        xarray.Dataset
            Along `rows`, the `value` and its Monte Carlo error `mcse`. It rises towards the
            `ceiling`, which is about the mean `epistemic_loss` of future cases.

        See Also
        --------
        value_of_measuring, bayesmodels.plots.value_of_rows
        """
        return value_of_rows(self._model, rows, loss, self.progressbar)

    def typicality(self, X: Any) -> xr.DataArray:
        """Return how ordinary each case is for the class that suits it best.

        For cases (N, D), it is the largest over classes of the chance that a member lies farther
        out, by Mahalanobis distance. A cut at 0.01 flags about 1% of members, so a value near 0
        says "none of these classes". The chance is calibrated on held-out training rows, unless
        the parameters are known or the prior owes nothing to the data, when it is a formula.
        """
        return typicality(self._model, self._read(X), self._model.distance_calibration)

    def check(self, X: Any, y: Any, *, groups: Any = None) -> pd.DataFrame:
        """Look for what is wrong with the model, and say what to try.

        Parameters
        ----------
        X : table of shape (N, D)
            New rows, or the training rows. Those are recognised, and their probabilities are
            cross-validated by ten refits.
        y : vector of shape (N,)
            The label of each row.
        groups : vector of shape (N,), optional
            The subject of each row. If the model was fitted without them, a further check of
            `subjects` gives the largest intraclass correlation that it ignores. The checks of
            shape and spread then take one row of each subject, which `random_state` picks.

        Returns
        -------
        pandas.DataFrame
            A row for each check that has enough values, with its worst `value`, a `p_value`,
            whether it is `ok`, `where` that value is, and `advice`. The values are the share of
            `ties`, the `skew`, the farthest of the `outliers` in standard deviations, the excess
            kurtosis for `clusters`, the `spread` of the rows over the model's as a ratio of
            variances, any `correlation` that the model leaves out, Cramér's V for an `association`
            between categories, the proportion of variance that separate `slopes` would explain, and
            for `calibration` the errors made over the errors expected. A mixed model is checked on
            its residuals.
        """
        fit = self._model
        rows = self._labelled(self._read(X), y, groups)
        refit = self._refit if self._may_have_seen(rows) else None
        findings = [*model_findings(fit, rows), calibration(fit, rows, refit, self.progressbar)]
        return table_of(findings)

    def report(
        self, X: Any, y: Any, *, groups: Any = None, sample_weight: Any = None, prob: float = 0.95
    ) -> Any:
        """Write a results section about this fit and its training rows.

        It has the sample, a methods paragraph, the differences between the classes, the MLE beside
        the posterior, the checks, and the held-out error. It holds no row, and no subject's ID.

        Parameters
        ----------
        X, y, groups, sample_weight
            Those that were given to `fit`.
        prob : float in (0, 1)
            The mass of the intervals.

        Returns
        -------
        Report
            A notebook shows it, and its ``save(path)`` writes one HTML or Markdown file.
        """
        from bayesmodels.report import report  # which draws, and so loads matplotlib

        prob, fit = check_number("prob", prob, 0, 1, strict=True), self._model
        rows = self._labelled(self._read(X), y, groups)
        if (weights := read_weights(sample_weight, rows.pairing)) is not None:
            rows = rows.reweighted(weights)
        counts = (rows.by_subject() if fit.has_subjects else rows).counts
        if fit.has_seen(rows) is False or not np.allclose(counts, fit.require_likelihood().counts):
            raise InputError(
                "report describes the training rows. Pass those, as they were given to fit."
            )
        rows = rows if (rows.frequencies % 1).any() else rows.repeated()
        return report(fit, rows, self._refit, prob)

    def observed_model(
        self, X: Any, y: Any, *, mean: Callable[[Any], Any] | None = None, groups: Any = None
    ) -> Any:
        """Return the model as a textbook writes it, with these rows observed.

        It has the prior of `model_`, with `weight`, `mu` and `cov` in your units. It accepts the
        draws in `idata_`, and it is yours to extend. Its `y` holds positions in `classes_`.

        Parameters
        ----------
        X : table of shape (N, D)
        y : vector of shape (N,)
            The label of each row.
        mean : callable, optional
            Called inside the model with each row's class mean, a tensor (N, numeric features) on
            the scale of any warp. It may make PyMC variables, and returns the means to use.
        groups : vector of shape (N,), optional
            The subject of each row, if the model was fitted to subjects.

        Returns
        -------
        pymc.Model
            See "Moving the mean" in the manual for an example.
        """
        table = self._read(X)
        if groups is not None:
            self._subjects(groups, table)
        return self._exported.observed_model(self._labelled(table, y, groups), mean)

    def to_arviz(self, X: Any, y: Any, *, score: str = "joint", groups: Any = None) -> Any:
        """Return `idata_` with all that ArviZ's model checks need.

        Parameters
        ----------
        X : table of shape (N, D)
            The training rows, if the result is for ``arviz.loo``.
        y : vector of shape (N,)
            The label of each row.
        score : {"joint", "conditional"}
            The pointwise log likelihood is of p(x, y), which judges the whole model, or of
            p(y | x), which judges it as a classifier. Neither is tempered.
        groups : vector of shape (N,), optional
            The subject of each row, if the model was fitted to subjects. The log likelihood is then
            of each subject, so that ``arviz.loo`` leaves out all its rows.

        Returns
        -------
        The installed ArviZ's container
            With `observed_data`, `log_likelihood`, `posterior_predictive` and, for a proper
            prior, `prior`, `prior_predictive` and `log_prior`. `y` holds positions in `classes_`.
        """
        table = self._read(X)
        check_choice("score", score, SCORES)
        subjects = None if groups is None else self._subjects(groups, table)[1]
        return self._exported.with_checks(self._labelled(table, y, groups), subjects, score)

    @classmethod
    def _of(cls, fit: GaussianFit) -> Self:
        return cls(
            covariance=fit.family.shape.name,
            shared_covariance=fit.family.shared,
            likelihood="student_t" if fit.family.student_t else "normal",
        )._commit(fit)

    @property
    def _has_stated_prior(self) -> bool:
        was_given = self._model.method == "given" and isinstance(self._model.weights, FixedWeights)
        return was_given or super()._has_stated_prior

    @property
    def _can_fit_subjects(self) -> bool:
        try:
            read_settings(self.get_params(deep=False)).check_mixed("groups=")
        except InputError:
            return False
        return True

    def _check_classes(self, classes: Array, counts: Array, *, so_far: bool = False) -> None:
        if so_far and len(classes) < 2:
            raise FitError(f"There is only one class, {listing(classes)}.")
        named = self.class_prior.keys() if isinstance(self.class_prior, Mapping | pd.Series) else ()
        if so_far and set(classes.tolist()) < set(named):
            awaited = [label for label in named if label not in classes.tolist()]
            raise FitError(f"Class(es) {listing(awaited)} of class_prior have no row yet.")
        check_classes(classes, counts)

    def _may_have_seen(self, rows: Data) -> bool:
        """Tell whether rows are the training rows, or where that is unknown, are as many."""
        likelihood = self._model.likelihood
        if likelihood is None or not likelihood.counts.all():
            return False  # it could not be refitted
        if (seen := self._model.has_seen(rows)) is None:
            counts = likelihood.regression.count if likelihood.regression else likelihood.counts
            return np.array_equal(rows.counts, counts)
        return seen

    def _refit(self, training: Data) -> GaussianFit:
        if not training.counts.all():
            raise FitError("Some class has no row among these.")
        arguments: dict[str, Any] = {"random_state": self._model.seed, "progressbar": False}
        # A fixed class prior is for new cases, and these rows have their own prevalence.
        arguments["class_prior"] = None
        if getattr(self._arguments["prior"], "f", True) is None:  # a file lacks a prior's function
            arguments["prior"] = self.prior
        if not self._model.has_subjects:  # any groups have only placed the folds
            training = replace(training, subjects=None)
        return fit_gaussians(read_settings(self._arguments | arguments), training)

    def _labelled(self, table: Data, y: Any, groups: Any) -> Data:
        if groups is None and self._model.has_subjects:
            raise InputError("This model was fitted to subjects. Pass each row's as groups=.")
        rows = table.labelled(y, self.classes_)
        if groups is not None:
            rows = replace(rows, subjects=read_subjects(groups, table.pairing)[0])
        if self._model.has_subjects:
            refuse_groups_across_classes(rows)
        return rows
