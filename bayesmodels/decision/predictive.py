"""What is known about the classes of some cases, and what to do about them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesmodels.data.labels import check_distribution, label_array, positions, read_class_prior
from bayesmodels.data.parsing import index_of
from bayesmodels.data.reading import read_table
from bayesmodels.decision.least_risk import (
    Costs,
    choose,
    least_risk,
    read_limits,
    shadow_prices,
)
from bayesmodels.decision.loss import Loss, check_costs_are_of_subjects, check_loss, costs_for
from bayesmodels.decision.results import labelled
from bayesmodels.decision.uncertainty import (
    UncertaintySplit,
    WeightedDraws,
    average_then_normalise,
    effective_number,
)
from bayesmodels.distributions.class_posterior import BlockDraws, ClassProbabilities, DrawGroups
from bayesmodels.errors import (
    InputError,
    SamplingWarning,
    check_number,
    check_results_size,
    listing,
    warn,
)
from bayesmodels.numerics import Array, Rows, map_blocks, safe_log

FEWEST_EFFECTIVE_DRAWS = 20
_BY_CLASS = ("obs", "label")


class Predictive:
    """What is known about the classes of some cases.

    It holds exact probabilities where they exist, and weighted draws of them, which are computed
    a block of cases at a time. Get one from a classifier's `predictive`, or from one of the
    ``from_`` constructors.

    Attributes
    ----------
    classes : ndarray of shape (K,)
    cases : pandas.Index of length N
    n_draws : int
        1 for a point estimate.

    Examples
    --------
    >>> table = pd.DataFrame({"ill": [0.02, 0.3], "well": [0.98, 0.7]})
    >>> loss = Loss({"treat": {"ill": 0, "well": 1}, "discharge": {"ill": 10, "well": 0}})
    >>> Predictive.from_probabilities(table).decide(loss)["decision"].values.tolist()
    ['discharge', 'treat']
    """

    def __init__(
        self,
        evidence: ClassProbabilities,
        classes: Array,
        cases: pd.Index,
        positional: bool = False,
        *,
        of_subjects: bool = False,
    ) -> None:
        self._of_subjects = of_subjects
        self._positional = positional or None
        self._posterior = evidence
        self.classes = classes.copy()
        self.cases = cases
        self.n_draws = evidence.n_draws

    @classmethod
    def from_log_joint(
        cls,
        da: xr.DataArray,
        *,
        classes: Iterable[Any] | None = None,
        label_dim: Hashable = "label",
        obs_dim: Hashable = "obs",
        sample_dims: Sequence[Hashable] = ("chain", "draw"),
    ) -> Predictive:
        """Use the draws of any generative model: they are averaged, then normalised.

        Parameters
        ----------
        da : xarray.DataArray with dims (chain, draw, obs, label), in any order
            log p(x, class | draw), with every term that depends on the draw.
        classes : sequence of length K, optional
            Names for a class dimension that has none.
        label_dim : name
            Your name for the dimension of the classes.
        obs_dim : name
            Your name for the dimension of the cases.
        sample_dims : sequence of names
            Your names for the dimensions of the draws.
        """
        dims = Dimensions(label_dim, obs_dim, sample_dims)
        return cls(*from_log_joint(da, dims, classes))

    @classmethod
    def from_probabilities(
        cls,
        p: Any,
        *,
        classes: Sequence[Any] | None = None,
        label_dim: Hashable = "label",
        obs_dim: Hashable = "obs",
        sample_dims: Sequence[Hashable] = ("chain", "draw"),
    ) -> Predictive:
        """Use the draws of a regression, which count equally, or one table of probabilities.

        Parameters
        ----------
        p : xarray.DataArray with dims (chain, draw, obs, label), or table of shape (N, K)
            p(class | x, draw), or p(class | x) with columns named by class. With two `classes`
            and no class dimension, a DataArray holds the probability of the second.
        classes : sequence of length K, optional
            Names for a class dimension that has none.
        label_dim : name
            Your name for the dimension of the classes.
        obs_dim : name
            Your name for the dimension of the cases.
        sample_dims : sequence of names
            Your names for the dimensions of the draws.
        """
        dims = Dimensions(label_dim, obs_dim, sample_dims)
        found = cls(*from_probabilities(p, dims, classes))
        stated = p.coords.get("class_prior") if isinstance(p, xr.DataArray) else None
        if stated is not None and stated.shape == found.classes.shape:
            return found._with(replace(found._posterior, class_prior=stated.to_numpy()))
        return found

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any) -> Predictive:
        """Use a fitted classifier on the cases `X`, of shape (N, D).

        One with a `predictive` method keeps its draws, also at the end of a pipeline or inside a
        grid search. Any other with `predict_proba` is a point estimate.
        """
        cases = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
        inner, features = unwrap(estimator, X)
        if hasattr(inner, "predictive"):
            found = inner.predictive(features)
            return found if cases is None else cls(found._posterior, found.classes, cases)
        if not hasattr(inner, "predict_proba"):
            raise InputError(
                f"{type(inner).__name__} gives no probabilities. Use a classifier with "
                "predict_proba, or wrap this one in scikit-learn's CalibratedClassifierCV."
            )
        table = np.asarray(inner.predict_proba(features))
        return cls(*from_table(table, inner.classes_, cases))

    @property
    def class_prior(self) -> dict[Any, float] | None:
        """The prevalence that the probabilities assume, by label, if it was stated."""
        if (shares := self._posterior.class_prior) is None:
            return None
        return dict(zip(self.classes.tolist(), shares.tolist(), strict=True))

    @property
    def _pairing(self) -> pd.Index:
        """The index that the cases' labels must agree with."""
        return index_of(None, len(self.cases)) if self._positional else self.cases

    def probabilities(self) -> xr.DataArray:
        """Return p(class | x, data), with dims (obs, label)."""
        check_results_size(len(self.cases), 2 * len(self.classes))
        variables = {"probability": (_BY_CLASS, np.exp(log_probabilities(self)))}
        found = labelled(variables, self.cases, label=self.classes)["probability"]
        stated = self._posterior.class_prior
        return found if stated is None else found.assign_coords(class_prior=("label", stated))

    def with_class_prior(self, new: Any, *, trained_on: Any) -> Predictive:
        """Move the probabilities, and any draws, to another prevalence.

        Each class's probability is multiplied by `new` over `trained_on`, and they are normalised
        again. That is right if only the prevalence has changed, and not what each class looks like.

        Parameters
        ----------
        new, trained_on : "uniform" or mapping by label
            The class shares among these cases, and those that the model assumes. The second are
            usually the shares of its training rows, or "uniform" if it balanced the classes.

        References
        ----------
        Saerens, Latinne and Decaestecker (2002), "Adjusting the outputs of a classifier to new a
        priori probabilities: a simple procedure".
        """
        old = read_class_prior(trained_on, self.classes, "trained_on")
        if not old.all():
            raise InputError("trained_on gives a class no share, so it has no evidence to move.")
        shares = read_class_prior(new, self.classes, "new")
        moved = self._posterior.shifted(safe_log(shares / old))
        return self._with(replace(moved, class_prior=shares))

    def decide(self, loss: Loss | None = None, *, limits: Any = None) -> xr.Dataset:
        """Choose the action of least expected loss for each case.

        Parameters
        ----------
        loss : Loss, optional
            By default zero-one, whose decision is the most probable class.
        limits : mapping from actions to numbers, optional
            At most so many of these cases get that action; a number below 1 is a share of them.
            The total expected loss is then least, so a case's action depends on its batch.

        Returns
        -------
        xarray.Dataset
            Along `obs`: the `decision`, its `expected_loss`, the `margin` by which the runner-up
            is worse, and `margin_mcse`, the Monte Carlo error of the gap between those two
            actions, which is 0 where the probabilities are exact. Also `risk` (obs, action) and
            `probability` (obs, label).
            With `limits`, a negative margin is what they cost that case, and the coordinate
            `shadow_price` (action) is what one more unit of each limit would save in all.
        """
        loss = check_loss(loss, self.classes)
        costs = self._costs(loss)
        check_results_size(len(self.cases), 2 * len(self.classes) + len(loss.actions))
        most = None if limits is None else read_limits(limits, loss.actions, len(self.cases))
        probability = np.exp(log_probabilities(self))
        risk, best, margin = least_risk(probability, costs, most)
        found = self._report(loss, costs, probability, risk, best, margin)
        if most is None:
            return found
        return found.assign_coords(shadow_price=("action", shadow_prices(risk, best, most)))

    def _report(
        self, loss: Loss, costs: Costs, probability: Array, risk: Array, best: Array, margin: Array
    ) -> xr.Dataset:
        """Label the result of `decide`, for actions that are already chosen."""
        error = np.zeros(len(risk))

        def measure_error(rows: Rows, draws: WeightedDraws) -> None:
            choice = choose(probability[rows], costs[rows], best[rows])
            error[rows] = draws.margin_error(costs[rows], choice)

        if self._posterior.exact is None and self.n_draws > 1:
            self._visit_draws(self._posterior.draws_to_average, measure_error)
        variables = {
            "decision": loss.actions[best],
            "expected_loss": np.take_along_axis(risk, best[:, None], axis=1)[:, 0],
            "margin": margin,
            "margin_mcse": error,
            "risk": (("obs", "action"), risk),
            "probability": (_BY_CLASS, probability),
        }
        self._posterior.warn_if_overconfident()
        return labelled(variables, self.cases, action=loss.actions, label=self.classes)

    def uncertainty(self, loss: Loss | None = None) -> xr.Dataset:
        """Split the uncertainty about each case into its aleatoric and epistemic parts.

        Parameters
        ----------
        loss : Loss, optional
            By default zero-one.

        Returns
        -------
        xarray.Dataset
            Along `obs`. In nats, `total` is the entropy of the probabilities, `epistemic` the part
            that knowing the parameters would remove, and `aleatoric` the rest. `total_loss`,
            `epistemic_loss` and `aleatoric_loss` split the decision's expected loss likewise.
            `agreement` is the posterior probability that the decision is the best action, and
            `effective_draws` the number of equal draws that these figures are worth. A point
            estimate is one draw, with no epistemic part.

        References
        ----------
        Depeweg, Hernández-Lobato, Doshi-Velez and Udluft (2018), "Decomposition of uncertainty in
        Bayesian deep learning for efficient and risk-sensitive learning".
        """
        costs = self._costs(check_loss(loss, self.classes))
        check_results_size(len(self.cases), 3 * len(self.classes))
        split = UncertaintySplit(self._averaged[0], costs, self._unknown_if_no_draws())
        if self.n_draws > 1:
            self._visit_draws(self._posterior.draws_given_cases, split.measure, len(costs.fixed))
            self._warn_if_few(split.effective_draws)
        self._posterior.warn_if_overconfident()
        return labelled(split.parts(), self.cases)

    def interval(self, prob: float = 0.94) -> xr.Dataset:
        """Return an equal-tailed credible interval for each class probability.

        Parameters
        ----------
        prob : float in (0, 1)

        Returns
        -------
        xarray.Dataset
            `low` and `high`, with dims (obs, label). They coincide for a point estimate.
        """
        tail = (1 - check_number("prob", prob, 0, 1, strict=True)) / 2
        check_results_size(len(self.cases), 5 * len(self.classes))
        low, high = np.exp([self._averaged[0]] * 2) + self._unknown_if_no_draws()
        effective = np.ones(len(low))

        def bound(rows: Rows, draws: WeightedDraws) -> None:
            low[rows], high[rows] = draws.quantiles((tail, 1 - tail))
            effective[rows] = effective_number(draws.weight)

        if self.n_draws > 1:
            self._visit_draws(self._posterior.draws_given_cases, bound)
            self._warn_if_few(effective)
        variables = {"low": (_BY_CLASS, low), "high": (_BY_CLASS, high)}
        self._posterior.warn_if_overconfident()
        return labelled(variables, self.cases, label=self.classes)

    def unweighted(self) -> Predictive:
        """Return the plain average of each draw's class probabilities.

        For a generative model this is not p(class | x, data), since it ignores what the case
        itself says about the parameters. It is offered for comparison.
        """
        return self._with(self._posterior.unweighted())

    def __repr__(self) -> str:
        draws = self.n_draws
        basis = f"{draws:,} draws" if draws > 1 else "no draws"
        return f"<Predictive: {len(self.cases):,} cases, classes {listing(self.classes)}, {basis}>"

    def _with(self, posterior: ClassProbabilities) -> Predictive:
        cases = self.cases, bool(self._positional)
        return Predictive(posterior, self.classes, *cases, of_subjects=self._of_subjects)

    def _costs(self, loss: Loss) -> Costs:
        if self._of_subjects:
            check_costs_are_of_subjects(loss, self.cases)
        return costs_for(loss, self.classes, self.cases, positional=self._positional)

    @cached_property
    def _averaged(self) -> tuple[Array, Array | None]:
        """Log probabilities (N, K), with their effective draws unless they are exact."""
        if self._posterior.exact is not None:
            return self._posterior.exact(), None
        logs = np.empty((len(self.cases), len(self.classes)))
        effective = np.empty(len(self.cases))

        def average(draw_block: BlockDraws, rows: Rows) -> None:
            logs[rows], effective[rows] = average_then_normalise(draw_block(rows)[0])

        self._visit_blocks(self._posterior.draws_to_average, average, len(self.classes))
        return logs, effective

    def _visit_draws(
        self,
        groups: DrawGroups | None,
        visit: Callable[[Rows, WeightedDraws], None],
        n_actions: int = 0,
    ) -> None:
        def weigh(draw_block: BlockDraws, rows: Rows) -> None:
            visit(rows, WeightedDraws.of(*draw_block(rows)))

        self._visit_blocks(groups, weigh, max(len(self.classes), n_actions))

    def _visit_blocks(
        self, groups: DrawGroups | None, visit: Callable[[BlockDraws, Rows], None], depth: int
    ) -> None:
        for rows, draw_block in groups() if groups else ():
            cases = len(self.cases) if rows is None else rows
            width = depth * self.n_draws
            map_blocks(
                partial(visit, draw_block),
                cases,
                width=width,
                at_least=self._posterior.fewest_cases,
            )

    def _unknown_if_no_draws(self) -> float:
        if self._posterior.why_no_draws is None:
            return 0.0
        warn(f"{self._posterior.why_no_draws} What needs draws is left missing.", SamplingWarning)
        return np.nan

    def _warn_if_few(self, effective: Array) -> None:
        fewest = min(FEWEST_EFFECTIVE_DRAWS, self.n_draws / 4)
        few = effective < fewest
        if few.any():
            warn(
                f"{few.sum():,} of {len(few):,} cases rest on fewer than {fewest:g} effective "
                f"draws, so their results are unreliable: {listing(self.cases[few])}. See "
                "effective_draws in uncertainty. Raise draws. If the model has a closed form, "
                "engine='exact' needs no weights.",
                SamplingWarning,
            )


def log_probabilities(predictive: Predictive) -> Array:
    """Return log p(k | x, data) as a plain array, (N, K), for the layers above."""
    logs, effective = predictive._averaged
    if effective is not None:
        predictive._warn_if_few(effective)
    return logs


def unwrap(estimator: Any, X: Any) -> tuple[Any, Any]:
    """Reach through searches and pipelines to the classifier, transforming any `X` on the way."""
    while not hasattr(estimator, "predictive"):
        if hasattr(estimator, "best_estimator_"):
            estimator = estimator.best_estimator_
        elif hasattr(estimator, "steps"):
            for _, step in estimator.steps[:-1]:
                X = step.transform(X) if X is not None and hasattr(step, "transform") else X
            estimator = estimator.steps[-1][1]
        else:
            break
    return estimator, X


# --------------------------------------------------------------------------------------------------
# Class probabilities from other people's models: arrays of draws, and tables of probabilities.


class Source(NamedTuple):
    """The arguments of a `Predictive`."""

    posterior: ClassProbabilities
    classes: Array
    cases: pd.Index
    positional: bool = False


class Dimensions(NamedTuple):
    """What the caller's array calls its classes, cases and draws."""

    label: Hashable
    obs: Hashable
    samples: Sequence[Hashable]

    def arrange(self, array: Any) -> xr.DataArray:
        """Return `array` as (label, obs, *samples)."""
        if not isinstance(array, xr.DataArray):
            raise InputError(
                f"Draws must be an xarray.DataArray with named dims, not {type(array).__name__}. "
                "Select one variable, as in idata.posterior['p']."
            )
        samples = [self.samples] if isinstance(self.samples, str) else self.samples
        order = [self.label, self.obs, *(dim for dim in samples if dim in array.dims)]
        if set(order) != set(array.dims) or array.size == 0:
            raise InputError(
                f"Expected the dims {listing([*samples, self.obs, self.label])}, none empty, but "
                f"found {dict(array.sizes)}. Name yours with sample_dims=, obs_dim= and "
                "label_dim=. For the probability of the second of two classes, pass classes=."
            )
        return array.transpose(*order)


def from_log_joint(array: Any, dims: Dimensions, classes: Any) -> Source:
    """Read log p(x, k | draw)."""
    array = dims.arrange(array)
    values = array.to_numpy()
    impossible = ~np.isfinite(values.max(axis=(0, *range(2, values.ndim))))
    if impossible.any():
        raise InputError(
            f"The log joint of case(s) {listing(array.get_index(dims.obs)[impossible])} holds NaN "
            "or +inf, or is -inf throughout. Compute densities in logs, so that none underflows."
        )
    return _from_draws(array, classes, lambda block: block)


def from_probabilities(array: Any, dims: Dimensions, classes: Any) -> Source:
    """Read p(k | x, draw), or one table of p(k | x)."""
    if not isinstance(array, xr.DataArray):
        return from_table(array, classes)
    if dims.label not in array.dims and classes is not None and len(classes) == 2:
        array = xr.concat([1 - array.astype(np.float64), array], dims.label)
    array = dims.arrange(array)
    for case in np.array_split(array.to_numpy(), array.size // 2**20 + 1, axis=1):
        check_distribution("The probabilities", np.moveaxis(case, 0, -1).astype(np.float64))
    if array.ndim > 2 and array.isin([0, 1]).all() and array.std(array.dims[2:]).any():
        raise InputError(
            "Every draw is 0 or 1, so these are outcomes rather than probabilities. Pass the draws "
            "of the probability itself."
        )
    return _from_draws(array, classes, lambda block: safe_log(block / block.sum(axis=0)))


def from_table(probabilities: Any, classes: Any, cases: pd.Index | None = None) -> Source:
    """Read a table of cases by classes."""
    table = read_table(probabilities)
    own = table.columns.names if table.columns.named or hasattr(probabilities, "columns") else None
    if own is None and classes is None:
        raise InputError("An array of probabilities needs classes=, to name its columns.")
    logs = safe_log(check_distribution("The probabilities", table.values))
    names = _class_names(own, classes, logs.shape[1])
    posterior = ClassProbabilities(exact=lambda: logs)
    if cases is not None:
        return Source(posterior, names, cases)
    return Source(posterior, names, table.index, table.cases is None)


def _from_draws(array: xr.DataArray, classes: Any, to_logs: Callable[[Array], Array]) -> Source:
    label, obs = array.dims[:2]
    own = array[label].to_numpy() if label in array.coords else None
    names = _class_names(own, classes, array.shape[0])
    values = array.to_numpy().copy()  # results come later, when the caller's array may have changed

    def draw_block(rows: Rows) -> tuple[Array, None]:
        block = np.array(values[:, rows], dtype=np.float64, order="C")
        return to_logs(block.reshape(*block.shape[:2], -1)), None

    posterior = ClassProbabilities(draws=lambda: [(None, draw_block)], n_draws=values[0, 0].size)
    return Source(posterior, names, array.get_index(obs))


def _class_names(own: Any, given: Any, n_classes: int) -> Array:
    """Use the caller's names for an axis that has only positions, and its own names otherwise."""
    names = label_array(range(n_classes) if own is None else own)
    if given is not None:
        given = label_array(given)
        # pandas and PyMC number an axis that has no names, and False == 0, which is a name.
        numbered = names.dtype != bool and names.tolist() == [*range(n_classes)]
        if len(given) != n_classes or not (
            numbered or (positions(given, names, alike=False) >= 0).all()
        ):
            raise InputError(
                f"classes= names {listing(given)}, but the probabilities are for "
                f"{listing(names)}. Leave it out, or give one name for each."
            )
        names = given if numbered else names
    if len(set(names.tolist())) < n_classes:
        raise InputError(f"The classes {listing(names)} repeat a name. Give each its own.")
    return names
