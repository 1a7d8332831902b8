"""The default length of a run: until validation stops improving, and then again at a lower learning rate."""

import math
from collections.abc import Sequence

MIN_INTERVAL = 25
MAX_VALIDATIONS = 60
PATIENCE = (3, 2)
"""The validations in a row without improvement after which the rate is lowered, and then training stops."""
LOWER_RATE = 0.1
MIN_ACCURACY_RISE = 0.2
"""In points."""
MIN_LOSS_FALL = 0.02
"""As a share of the loss. A head that starts at chance shows progress in its loss first."""
NEGLIGIBLE_LOSS = 0.01
"""A smaller fall is no progress, whatever its share. A loss near zero would go on falling for long."""


def validation_interval(train_clips: int, val_clips: int, step_clips: int) -> int:
    """The steps between validations: a pass over the training clips, or more to keep validation cheap."""
    return max(MIN_INTERVAL, math.ceil(max(train_clips, 2 * val_clips) / step_clips))


def plateaus(accuracies: Sequence[float], losses: Sequence[float]) -> int:
    """From the validations so far, that of step 0 first: 0 to go on, 1 for the lower rate, 2 to stop."""
    highest, lowest, found, waited = -math.inf, math.inf, 0, 0
    for index, (accuracy, loss) in enumerate(zip(accuracies, losses, strict=True)):
        waited += 1
        if accuracy > highest + MIN_ACCURACY_RISE:
            highest, waited = accuracy, 0
        if loss < min(lowest * (1 - MIN_LOSS_FALL), lowest - NEGLIGIBLE_LOSS):
            lowest, waited = loss, 0
        last_chance = not found and index >= MAX_VALIDATIONS - sum(PATIENCE)
        if found < len(PATIENCE) and (waited >= PATIENCE[found] or last_chance):
            found, waited = found + 1, 0
    return found
