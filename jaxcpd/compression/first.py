"""The first cores of an objective, from each data set's own subspaces."""

import math

from jaxcpd.compression.cores import groups, in_bases
from jaxcpd.compression.gradient import spans
from jaxcpd.compression.joint import joint_bases
from jaxcpd.compression.latent import first_bases
from jaxcpd.compression.slices import first_slice_cores
from jaxcpd.data.threads import worker_threads
from jaxcpd.forms.projection import Projection
from jaxcpd.linalg.subspaces import upright
from jaxcpd.multistart.executor import Executor
from jaxcpd.objective.objective import Models, Objective


def on_cores(
    whole: Objective, size: int | None, around: Models | None, for_users: bool, executor: Executor
) -> tuple[Objective, dict[str, Projection]]:
    """The bases span any models that are `around`.

    `for_users`, who have no refinement to follow, they span the gradient there too. And their signs
    are fixed, so that parameters mean the same with and without a trace.
    """
    terms = [t for t in whole.terms if t.form.compressible and executor.holds(t.name)]
    with worker_threads(sum(math.prod(term.form.shape) for term in terms)):
        own = {t.name: t.form.hosvd(whole.rank(t), size).projection for t in terms}
        every = groups(whole, executor)
        extra = spans(every, whole, around, for_users) if around else None
        bases = joint_bases(every, own, whole.precisions, size, extra)
        for group in every if for_users else ():
            if (basis := bases[group.slots[0]]) is not None:
                bases |= dict.fromkeys(group.slots, upright(basis))
        bases |= first_bases(whole, bases) | first_slice_cores(whole, size, around)
        return in_bases(whole, bases, executor)
