"""The first step of `fit`, for data or for a `Problem` that the user has built."""

from typing import Any

from jaxcpd.data.checks import listed
from jaxcpd.forms.sampled import check_whole
from jaxcpd.linalg.node import changed
from jaxcpd.multistart.executor import Executor
from jaxcpd.problem.held import check_earlier, with_earlier
from jaxcpd.problem.prepared import Model
from jaxcpd.problem.problem import Problem


def prepare(data: Any, rank: Any, model: Model, executor: Executor) -> Problem:
    """Checks, labels, forms, noise levels, and couplings bound to their modes."""
    if not isinstance(data, Problem):
        problem = object.__new__(Problem)
        problem._prepare(data, rank, model, executor)
        return problem
    if not executor.holds_all:
        raise ValueError("A fit across processes takes each one's data sets, not a Problem.")
    for term in data.objective.terms:
        check_whole(term.form, "It serves loss, als_step and solve; fit takes the whole problem.")
    if data.objective.evolving and data.forms is None:
        raise ValueError(
            "This problem has passed through a JAX transformation, which drops the lengths and "
            "labels of its slices. Fit the original, or use solve."
        )
    given = {"rank": rank} | model._replace(shrink=None)._asdict()
    if extra := [key for key, value in given.items() if value is not None and value is not False]:
        raise ValueError(f"A Problem brings its own model; give {listed(extra)} to Problem(...).")
    problem = changed(data, executor=executor)
    if model.shrink is None or model.shrink is data.shrink:
        return problem
    if data.objective.shrunk:
        raise ValueError("This Problem holds its priors already. Leave shrink out of fit.")
    if model.shrink is False:
        return changed(problem, shrink=False)
    whole = problem.whole()
    modes, ranks = (
        {t.name: t.modes for t in whole.terms},
        {t.name: whole.rank(t) for t in whole.terms},
    )
    earlier = check_earlier(model.shrink, modes, ranks, problem.preprocessing, executor)
    assert earlier is not None
    estimated = problem.estimated
    problem = problem.replace(sigma={name: earlier.sigma[name] for name in estimated})
    problem = problem.with_objective(with_earlier(problem.whole(), earlier, estimated))
    return changed(problem, shrink=earlier, dispersion=earlier.dispersion)
