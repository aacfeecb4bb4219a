"""The cost of each action under each true class."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesmodels.data.labels import in_class_order, label_array, positions
from bayesmodels.decision.least_risk import Costs
from bayesmodels.errors import InputError, UnavailableError, check_finite, listing
from bayesmodels.numerics import Array

# The first such word counts, since a corner cell such as "action / true class" names both axes.
_AXIS_WORDS = re.compile(
    r"(?P<true>true|truth|actual|^class(es)?$)|(?P<action>\baction|decision|predicted)",
    re.IGNORECASE,
)
_TRANSPOSE_HINT = (
    "It looks transposed: the rows, or outer keys, must be actions, and the columns, or inner "
    "keys, true classes. Pass a DataFrame's .T."
)


class Loss:
    """The cost of each action under each true class.

    Rows are actions and columns are true classes. Many tools use the transpose, so both axes
    always carry names and are matched by name. Ties go to the first action.

    Parameters
    ----------
    costs : nested mapping, DataFrame, or array of shape (A, K)
        ``costs[action][true class]``, or a table with a row for each action. In a mapping, a cost
        may have one value for each case: an array by position, or a Series matched by index.
    actions, classes : sequences of length A and K
        The names of an array's rows and columns. Both are required with an array.

    Attributes
    ----------
    actions : ndarray of shape (A,)
    classes : ndarray of shape (K,)
    costs : ndarray of shape (A, K)
        Only if no cost varies by case.

    Examples
    --------
    >>> loss = Loss({"treat": {"ill": 0, "well": 1}, "discharge": {"ill": 10, "well": 0}})
    >>> float(loss.with_reject(0.5, name="refer").to_frame().loc["refer", "ill"])
    0.5
    """

    def __init__(
        self,
        costs: Any,
        *,
        actions: Iterable[Any] | None = None,
        classes: Iterable[Any] | None = None,
    ) -> None:
        self._varying: dict[tuple[int, int], Any] = {}
        if isinstance(costs, Mapping | pd.DataFrame):
            if actions is not None or classes is not None:
                raise InputError("These costs already carry names. Leave out actions and classes.")
            costs, actions, classes, self._varying = _unpack(costs)
        elif actions is None or classes is None:
            raise InputError(
                "An array of costs needs both actions= (its rows) and classes= (its columns), "
                "since tools disagree on which is which."
            )
        self.actions = _names("actions", actions)
        self.classes = _names("classes", classes)
        fixed = check_finite("The loss", costs)
        expected = (len(self.actions), len(self.classes))
        if fixed.shape != expected:
            hint = _TRANSPOSE_HINT if fixed.shape == expected[::-1] else "Give every cost."
            raise InputError(
                f"{expected[0]} actions and {expected[1]} classes need costs of shape {expected}, "
                f"not {fixed.shape}. {hint}"
            )
        fixed.flags.writeable = False
        self._fixed = fixed

    @property
    def costs(self) -> Array:
        """The costs, (A, K), if none varies by case."""
        if self._varying:
            raise UnavailableError(
                "This loss has costs that vary by case, so it has no one table, threshold or "
                "boundary. Those work in decide, uncertainty, value_of_measuring, compare and "
                "loss_scorer, on tables in memory. Here, give a loss for one typical case."
            )
        return self._fixed

    @classmethod
    def zero_one(cls, classes: Iterable[Any]) -> Loss:
        """Return the loss whose actions are the classes, and in which every error costs 1."""
        names = _names("classes", classes)
        return cls(1 - np.eye(len(names)), actions=names, classes=names)

    @classmethod
    def from_utility(
        cls,
        utility: Any,
        *,
        actions: Iterable[Any] | None = None,
        classes: Iterable[Any] | None = None,
    ) -> Loss:
        """Return the negative of a table of gains, which is laid out as for `Loss`."""
        gains = cls(utility, actions=actions, classes=classes)
        return cls({a: {k: 0.0 - x for k, x in row.items()} for a, row in gains._cells().items()})

    def with_reject(self, cost: Any, name: Any = "reject") -> Loss:
        """Return a loss with one more action.

        Parameters
        ----------
        cost : float, vector of shape (N,), or mapping by label of either
            A Series whose index is just the classes counts as such a mapping.
        name : label
            What the action is called in results.
        """
        classes = self.classes.tolist()
        by_class = isinstance(cost, pd.Series) and set(cost.index) == set(classes)
        row = cost if isinstance(cost, Mapping) or by_class else dict.fromkeys(classes, cost)
        _names("actions", [*self.actions, name])
        return Loss({**self._cells(), name: row})

    def matrix(self, classes: Iterable[Any]) -> Array:
        """Return the costs, (A, K), with the columns in the order of `classes`."""
        return self.costs[:, self._columns(classes)]

    def to_frame(self) -> pd.DataFrame:
        """Return a table of actions by true classes. A cost that varies shows its range."""
        index = pd.Index(self.actions, name="action")
        table = pd.DataFrame(
            self._fixed, index, pd.Index(self.classes, name="true class"), copy=True
        )
        table = table.astype(object) if self._varying else table
        for cell, values in self._varying.items():
            table.iloc[cell] = _range_of(values)
        return table

    def _cells(self) -> dict[Any, dict[Any, Any]]:
        """Return the nested mapping that makes this loss."""
        return {
            action: {
                label: self._varying.get((a, k), self._fixed[a, k].item())
                for k, label in enumerate(self.classes.tolist())
            }
            for a, action in enumerate(self.actions.tolist())
        }

    def _columns(self, classes: Iterable[Any]) -> Array:
        wanted = label_array(classes).tolist()
        found = positions(wanted, self.classes.tolist())
        if sorted(found) != [*range(len(self.classes))]:
            raise InputError(
                f"The loss is for the true classes {listing(self.classes)}, but the classes are "
                f"{listing(wanted)}. {self._mismatch_hint(wanted)}"
            )
        return found

    def _mismatch_hint(self, wanted: list[Any]) -> str:
        if set(wanted) == set(self.actions.tolist()):
            return _TRANSPOSE_HINT
        return "Give a cost for each class and no other, with the same spelling."

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Loss) and self._contents() == other._contents()

    def __hash__(self) -> int:
        return hash(self._contents())

    def _contents(self) -> tuple[Any, ...]:
        varying = tuple((cell, tuple(pd.Series(x).items())) for cell, x in self._varying.items())
        fixed = (self._fixed + 0.0).tobytes()  # adding zero turns -0.0 into 0.0
        return tuple(self.actions), tuple(self.classes), fixed, varying

    def __repr__(self) -> str:
        classes = self.classes.tolist()
        rows = (dict(zip(classes, row, strict=True)) for row in self.to_frame().values.tolist())
        return f"Loss({dict(zip(self.actions.tolist(), rows, strict=True))!r})"

    def __str__(self) -> str:
        return self.to_frame().to_string()


def check_loss(loss: Any, classes: Iterable[Any]) -> Loss:
    """Return `loss`, or the zero-one loss for `None`."""
    if loss is None:
        return Loss.zero_one(classes)
    if not isinstance(loss, Loss):
        raise InputError(
            f"loss must be a Loss or None, not {type(loss).__name__}. Wrap your costs as "
            "bayesmodels.Loss({action: {true class: cost}})."
        )
    return loss


def costs_for(
    loss: Loss, classes: Array, cases: pd.Index, *, positional: bool | None = None
) -> Costs:
    """Return a loss's costs for some cases, with its columns in the order of `classes`."""
    columns = loss._columns(classes)
    varying = {}
    for (a, k), cost in loss._varying.items():
        name = _cell_name(loss.actions[a], loss.classes[k])
        varying[a, columns.tolist().index(k)] = _align(cost, cases, name, positional)
    return Costs(loss._fixed[:, columns], varying)


def check_costs_are_of_subjects(loss: Loss, subjects: pd.Index) -> None:
    """Refuse costs by row for cases that are subjects, whose names may also be those of rows."""
    for (a, k), cost in loss._varying.items():
        if len(cost) != len(subjects):
            raise InputError(
                f"{_cell_name(loss.actions[a], loss.classes[k])} has {len(cost):,} values, but "
                f"there are {len(subjects):,} subjects. Give one for each of these, as with "
                "cost.groupby(groups).first()."
            )


def fixed_cells(loss: Loss) -> dict[Any, dict[Any, float | None]]:
    """Return the costs by action and class, with `None` for those that vary by case."""
    return {
        action: {label: x if np.isscalar(x) else None for label, x in row.items()}  # type: ignore[misc]
        for action, row in loss._cells().items()
    }


def from_cells(cells: Mapping[Any, Mapping[Any, float | None]]) -> Loss:
    """Return a loss that marks which costs vary by case, but holds no case's."""
    return Loss(
        {
            a: {k: np.empty(0) if x is None else x for k, x in row.items()}
            for a, row in cells.items()
        }
    )


def filled_in(rule: Loss, given: Any) -> Loss:
    """Return a loss `from_cells`, with its costs by case taken from the one `given`."""
    cells = fixed_cells(rule)
    if given is None and rule._varying:
        a, k = next(iter(rule._varying))
        raise InputError(
            f"{_cell_name(rule.actions[a], rule.classes[k])} varies by case, so each batch must "
            "bring its own. Pass loss=, with these cases' costs."
        )
    if given is None:
        return rule
    theirs = check_loss(given, ())._cells()
    if set(theirs) != set(cells) or set(given.classes.tolist()) != set(rule.classes.tolist()):
        raise InputError(
            f"The policy's loss has the actions {listing(rule.actions)} and the classes "
            f"{listing(rule.classes)}. A batch's loss must have the same."
        )
    for action, row in cells.items():
        for label, cost in row.items():
            if cost is not None and np.any(theirs[action][label] != cost):
                raise InputError(
                    f"{_cell_name(action, label)} is fixed at {cost:g} by the policy. A batch may "
                    "bring only the costs that vary by case. For other costs, make a new Policy."
                )
    return Loss({action: {k: theirs[action][k] for k in row} for action, row in cells.items()})


def _range_of(costs: Array | pd.Series) -> str:
    return f"{costs.min():.6g} to {costs.max():.6g}, by case" if len(costs) else "by case"


def _cell_name(action: Any, label: Any) -> str:
    return f"The cost of {listing([action])} for class {listing([label])}"


def _unpack(costs: Mapping[Any, Any] | pd.DataFrame) -> tuple[Any, Any, Any, dict[Any, Any]]:
    """Return the table, its actions and classes, and the cells that vary, which it has as 0."""
    if isinstance(costs, pd.DataFrame):
        return _read_sheet(costs), costs.index, costs.columns, {}
    rows = list(costs.values())
    if not rows or not all(isinstance(row, Mapping | pd.Series) for row in rows):
        raise InputError(
            "A loss maps each action to a mapping from true class to cost, such as "
            "{'treat': {'ill': 0, 'well': 1}, 'discharge': {'ill': 10, 'well': 0}}."
        )
    classes = label_array(rows[0].keys())
    table = np.zeros((len(rows), len(classes)))
    varying = {}
    for a, (action, row) in enumerate(costs.items()):
        for k, cost in enumerate(in_class_order(f"Action {action!r}", row, classes)):
            cost = _read_cost(_cell_name(action, classes[k]), cost)
            if isinstance(cost, float):
                table[a, k] = cost
            else:
                varying[a, k] = cost
    return table, list(costs), classes, varying


def _read_sheet(sheet: pd.DataFrame) -> Array:
    """Return the costs in a table, such as one from a spreadsheet."""
    for axis, name, wrong in (
        ("rows", sheet.index.name, "true"),
        ("columns", sheet.columns.name, "action"),
    ):
        said = _AXIS_WORDS.search(str(name))
        if said and said.lastgroup == wrong:
            raise InputError(f"The loss's {axis} are named {name!r}. {_TRANSPOSE_HINT}")
    cells = sheet.to_numpy(dtype=object, na_value=np.nan)
    costs = pd.to_numeric(cells.ravel(), errors="coerce").astype(np.float64).reshape(cells.shape)
    for a, k in np.argwhere(np.isnan(costs)):
        if k == 0 and np.isnan(costs[:, 0]).all() and isinstance(cells[a, k], str):
            raise InputError(
                f"The loss's first column, {sheet.columns[0]!r}, holds names and not costs. Read "
                "the sheet with index_col=0, or use .set_index on that column."
            )
        found = "blank" if pd.isna(cells[a, k]) else repr(cells[a, k])
        raise InputError(
            f"{_cell_name(sheet.index[a], sheet.columns[k])} is {found}. Give a plain number in "
            "every cell, with 0 for no cost."
        )
    return costs


def _names(axis: str, names: Any) -> Array:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InputError(f"{axis} must be a list of names, not {names!r}.")
    array = label_array(names)
    if len(array) == 0 or len(set(array.tolist())) < len(array) or pd.isna(array).any():
        raise InputError(
            f"The {axis} of a loss need one or more distinct names, none of them None or NaN, but "
            f"are [{listing(array)}]."
        )
    if len(set(map(str, array.tolist()))) < len(array):
        raise InputError(
            f"Two of the {axis} [{listing(array)}] are written alike, as a number and as text, so "
            "a table or a file could not tell them apart. Rename one."
        )
    return array


def _read_cost(name: str, cost: Any) -> float | Array | pd.Series:
    """Return one number, or a copy of one for each case."""
    values = check_finite(name, cost)
    if values.ndim > 1:
        raise InputError(f"{name} must be one number, or one for each case, not {values.shape}.")
    if isinstance(cost, pd.Series):
        return pd.Series(values, cost.index)
    return values if values.ndim else float(values)


def _align(cost: Array | pd.Series, cases: pd.Index, name: str, positional: bool | None) -> Array:
    """Return a varying cost in the order of the cases. An array goes by position.

    A Series goes by index, and may hold more cases. Where it is not known whether the cases are
    `positional`, 0, 1, 2 and so on could be mere positions, and it must hold just those.
    """
    if isinstance(cost, pd.Series) and cost.index.equals(cases):
        return cost.to_numpy()
    if isinstance(cost, pd.Series) and positional:
        raise InputError(
            f"{name} is a Series, but the cases have no index of their own to match it to. Pass X "
            "as a DataFrame with that index; or to match by position, pass cost.to_numpy()."
        )
    uncertain = positional is None and cases.equals(pd.RangeIndex(len(cases)))
    if len(cost) != len(cases) and (uncertain or not isinstance(cost, pd.Series)):
        raise InputError(
            f"{name} has {len(cost):,} values, but there are {len(cases):,} cases. Give one for "
            "each, as with cost.loc[X.index]. To follow the splits of a scorer, it must be a "
            "Series, and X a DataFrame with the same index."
        )
    if not isinstance(cost, pd.Series):
        return cost
    if cost.index.has_duplicates:
        raise InputError(f"{name} repeats labels in its index. Give it exactly the index of X.")
    indices = cost.index.get_indexer(cases)
    if (indices < 0).any():
        raise InputError(
            f"{name} has no value for the case(s) {listing(cases[indices < 0])}. A Series is "
            "matched to X by index; to match by position, pass cost.to_numpy()."
        )
    return cost.to_numpy()[indices]
