"""Losses as a result keeps them: by name and fields, and so without users' functions."""

from collections.abc import Mapping
from typing import Any

from jaxcpd.data.likelihoods import Bernoulli, NegativeBinomial, Poisson
from jaxcpd.data.losses import Huber, Loss
from jaxcpd.objective.objective import Objective
from jaxcpd.results.record import Record

KINDS = {kind.__name__: kind for kind in (Huber, Poisson, NegativeBinomial, Bernoulli)}
"""The names are part of the file format."""


def described(losses: Mapping[str, Loss], whole: Objective) -> dict[str, dict[str, Any]]:
    return {
        name: {
            "kind": type(loss).__name__,
            "arguments": dict(vars(loss)),
            "curvature": term.form.at_noise(term.sigma).typical_weight(),
        }
        for name, loss in losses.items()
        if type(loss) in KINDS.values()
        for term in [whole.term(name)]
    }


def loss_of(result: Record, name: str) -> Loss | None:
    """`None` for squared error, and for a user's own."""
    own = result.losses.get(name)
    return KINDS[own["kind"]](**own["arguments"]) if own else None


def curvature(result: Record, name: str) -> float:
    """The weight of a typical entry under the fitted loss."""
    return result.losses[name]["curvature"] if name in result.losses else 1.0
