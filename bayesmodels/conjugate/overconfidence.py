"""Whether a classical estimate, which is never calibrated, is overconfident on held-out rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesmodels.distributions.calibration import Calibration, Predictions, calibrate
from bayesmodels.numerics.arrays import Array

# A temperature is worth advising if its gain is well past noise, and matters for each case.
_CLEAR_GAIN = 3
_CLEAR_GAIN_PER_ROW = 0.02


@dataclass(frozen=True)
class Tempering:
    """A temperature, and how much it raises the leave-one-out log score: in all, and per row."""

    temperature: float
    gain: float
    gain_per_row: float

    @classmethod
    def of(cls, held: Predictions, counts: Array) -> Self:
        """Find the temperature for one model's held-out predictions."""
        temperature = calibrate(held, [Calibration()], counts).temperature
        held = held.scored()
        before, after = held.at_powers(np.array([1, 1 / temperature]), counts)[0][0]
        gain = float(after - before)
        return cls(temperature, gain, gain / max(held.weights.sum(), 1))

    @property
    def overconfident(self) -> bool:
        """Whether a temperature would clearly help."""
        return self.gain > _CLEAR_GAIN and self.gain_per_row > _CLEAR_GAIN_PER_ROW
