"""The `rank` argument, as the components that each data set sees."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxcpd.data.checks import fits_in_memory, known, listed, whole


def parse_rank(
    rank: Any, shapes: Mapping[str, Sequence[int]]
) -> tuple[dict[str, tuple[int, ...]], bool]:
    """The latent components of each data set, and whether the user listed any of them."""
    if rank is None:
        raise TypeError("Give a rank: the number of components to fit.")
    ranks = dict(rank) if isinstance(rank, Mapping) else dict.fromkeys(shapes, rank)
    known(ranks, shapes, "rank", "data set")
    if absent := [name for name in shapes if name not in ranks]:
        raise ValueError(f"rank gives nothing for {listed(absent)}. Give every data set a rank.")
    components, any_listed = {}, False
    for name, shape in shapes.items():
        value, what = ranks[name], f"The rank of data set {name!r}"
        if isinstance(rank, Mapping) and isinstance(value, list | tuple | range | np.ndarray):
            _check_size(len(value), shape, what)
            components[name], any_listed = _listed(list(value), name), True
        else:
            _check_size(whole(value, what), shape, what)
            components[name] = tuple(range(value))
    seen = set().union(*components.values())
    if max(seen) >= len(seen):
        unseen = next(k for k in range(len(seen)) if k not in seen)
        raise ValueError(
            f"No data set sees component {unseen}. Number the components from 0, without gaps."
        )
    return components, any_listed


def _listed(values: Sequence[Any], name: str) -> tuple[int, ...]:
    components = tuple(whole(k, f"A component of data set {name!r}", least=0) for k in values)
    if not components or len(set(components)) < len(components):
        raise ValueError(f"Data set {name!r} must list one or more components, each once.")
    return components


def _check_size(rank: int, shape: Sequence[int], what: str) -> None:
    size = 8 * rank * (30 * len(shape) * rank + 10 * sum(shape))
    fits_in_memory(size, f"{what}, {rank},", "Lower the rank.")
