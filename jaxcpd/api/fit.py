"""From arrays to a result."""

import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxcpd.api.finalise import finalise
from jaxcpd.api.result import Result
from jaxcpd.api.search import Search
from jaxcpd.api.shrink import decided, steps_for
from jaxcpd.compression.joint import Joint
from jaxcpd.couplings.base import Coupling
from jaxcpd.couplings.penalty import Penalty
from jaxcpd.data.progress import showing
from jaxcpd.distributed.executor import executor_for
from jaxcpd.linalg.arrays import usual_settings
from jaxcpd.linalg.devices import host_by_default
from jaxcpd.problem.prepare import prepare
from jaxcpd.problem.prepared import Model
from jaxcpd.solvers.base import Solver
from jaxcpd.weighting.verdicts import Remark

_JOINT = Joint()


class FitWarning(UserWarning):
    """A result that must not be taken at face value. The same words are in `result.notes`."""


def fit(
    data: Any,
    rank: Any = None,
    *,
    couplings: Mapping[str, Coupling] | None = None,
    constraints: Any = None,
    penalties: Mapping[str, Penalty] | None = None,
    tie_weights: bool = False,
    shrink: Any = "auto",
    solver: Solver | None = None,
    compression: Joint | None = _JOINT,
    starts: int | None = None,
    seed: int = 0,
    init: Any = "auto",
    progress: bool | None = None,
    mesh: Mesh | None = None,
) -> Result:
    """Fit a CP model to each data set, coupled through the modes that have the same name.

    It computes in double precision whatever JAX's settings are, and leaves those alone.

    Args:
        data: A mapping from name to `Data` or `xarray.DataArray`; an `xarray.Dataset`; or a single
            `Data`, `DataArray` or array, which gets the name "data". Or a `Problem`, which brings
            its own model.
        rank: The number of components; a mapping from name to that number, where a data set of
            lower rank sees the first components; or a mapping from name to the list of latent
            components that the data set sees.
        couplings: A mapping from mode to its coupling. A shared mode is `Exact()` by default.
        constraints: One constraint for every mode, or a mapping from a mode, or a (name, mode)
            pair, to a constraint or a list of them. On a coupled mode it acts on the latent factor.
        penalties: A mapping from a label to a `Penalty`.
        tie_weights: The data sets are views of one tensor, in the same units.
        shrink: "auto" gives the optimum of the plain loss where the data determine every row of
            every factor well, and else shrinks it under priors learned from the data. `False` and
            `True` force either. An earlier `Result` lends its choice, priors and estimated sigmas,
            and is the start unless `init` is given.
        solver: `ALS`, `GaussNewton`, `LBFGS` or `Optax`. By default the fastest that can handle the
            problem.
        compression: How to compress, or `None` to fit the full data.
        starts: How many starts to run: by default 8, fewer where each is very dear, or just
            the one that `init` gives.
        seed: Chooses the random starts. The same seed gives the same result.
        init: "auto" mixes algebraic and random starts, and ends those that have plainly lost.
            "random" has only random ones, and runs each to its end. An earlier `Result`, or a
            mapping from name to `CP`, is the first start.
        progress: Show a bar at once (True), never (False), or after a second on a terminal or in a
            notebook (None).
        mesh: Devices to spread the data sets, or else the starts, over. If they belong to several
            processes, each passes only its own data sets, and gets only their models.
    """
    shrink = bool(shrink) if isinstance(shrink, np.bool_) else shrink
    model = Model(couplings, constraints, penalties, tie_weights, decided(shrink))
    with (
        jax.set_mesh(None),
        host_by_default(),
        executor_for(mesh, solver) as executor,
        jax.enable_x64(True),
        usual_settings(),
        showing(progress),
    ):
        search = Search.checked(solver, compression, starts, seed, init)
        problem = prepare(data, rank, model, executor)
        with search.threads(problem):
            steps = steps_for(search, problem, shrink)
            small = steps.compress(problem)
            every = steps.multistart(small)
            found = steps.refine(small, every)
            result = finalise(found, search.settings(found))
    for note in (note for note in result.notes if not isinstance(note, Remark)):
        warnings.warn(note, FitWarning, stacklevel=2)
    return result


def quiet_fit(*arguments: Any, **options: Any) -> Result:
    """`fit` as a step of something larger, which passes on the notes that still matter."""
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        return fit(*arguments, **options)
