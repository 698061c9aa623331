"""What another round of refinement would gain, and whether that is worth a pass."""

from typing import NamedTuple

from jaxcpd import defaults
from jaxcpd.compression.gradient import Gradient
from jaxcpd.compression.rounds import Round
from jaxcpd.compression.spare import Spare
from jaxcpd.multistart.batches import Start
from jaxcpd.multistart.executor import Executor
from jaxcpd.solvers.driver import Code


class Prospect(NamedTuple):
    """All in units of the loss.

    Attributes:
        gain: About how much there is still to shed.
        enough: The gain that is not worth a round. Components of noise need only be stationary.
        negligible: The gain that is not worth a step within the next round.
        rough: Whether that is so large that the next round cannot be the last.
    """

    gradient: Gradient
    spare: Spare
    gain: float
    enough: float
    negligible: float
    rough: bool

    @classmethod
    def of(cls, last: Round, start: Start, tol: float, executor: Executor) -> "Prospect":
        """After a round that has ended at `start`."""
        objective, whole, loss = last.cores.objective, last.cores.whole, abs(start.loss)
        gradient = last.cores.gradient(start.params, executor)
        gain = gradient.gain + last.gain(start.loss)
        spare = Spare.of(objective, whole, start, executor)
        finest = defaults.FINEST_SURROGATE if last.states else defaults.FINEST_PASS
        share = defaults.DEGENERATE_PASS if start.code == Code.DEGENERATE else max(tol, finest)
        of_noise = min(defaults.STATIONARY * loss, defaults.NOISE_ROUND * spare.gain)
        enough = max(share * loss, of_noise) + float(whole.floor)
        if rough := spare.most > 0 and gain > enough:
            negligible = defaults.NOISE_STEP * min(gain, spare.gain)
        else:
            negligible = loss * (
                defaults.BEFORE_REFINEMENT
                if spare.most
                else tol * bool(last.states or whole.evolving)
            )
        return cls(gradient, spare, gain, enough, negligible, rough)
