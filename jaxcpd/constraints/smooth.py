"""A cost on roughness."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from jaxcpd.constraints.base import Constraint
from jaxcpd.constraints.differences import Edges, along_axis, along_edges, edges_of
from jaxcpd.couplings.maps import as_map
from jaxcpd.data.checks import positive, whole
from jaxcpd.linalg.arrays import Array, Scalar, Tree, across, column_norms, namespace, unit
from jaxcpd.linalg.node import changed, static


class Smooth(Constraint):
    """Adds strength x sum(|diff(c, order)|^2), for each unit-norm column c, to the loss.

    It smooths over about (strength x (sigma / weight)^2)^(1 / (2 x order)) indices, where weight is
    the component's. If the mode's labels are distinct numbers or times, the differences follow
    their spacing, in units of its mean.

    Args:
        order: By default 2 along an axis, and 1 on a graph, where 2 is its Laplacian.
        graph: Take differences along its edges: pairs of indices, or a sparse adjacency matrix
            whose entries weight them. Each edge counts once, however often it is given.
    """

    strength: Scalar
    order: int = static()
    differences: Any
    """Their matrix, unless the axis is even."""
    graph: Edges | None

    smooth: ClassVar[bool] = True
    hard: ClassVar[bool] = False
    closed_form: ClassVar[bool] = True

    def __init__(self, strength: float, order: int | None = None, graph: Any = None) -> None:
        self.strength = positive(strength, "The strength of Smooth", or_zero=True)
        self.order = whole(1 + (graph is None) if order is None else order, "The order of Smooth")
        self.differences, self.graph = None, None if graph is None else edges_of(graph)

    def labelled(self, labels: np.ndarray) -> Constraint:
        matrix = None if self.graph is not None else along_axis(labels, self.order)
        return self if matrix is None else changed(self, differences=as_map(matrix, "Smooth"))

    def of_rows(self, rows: np.ndarray) -> Constraint:
        return self if self.graph is None else changed(self, graph=self.graph.among(rows))

    def bind(self, shape: tuple[int, int], dtype: np.dtype, what: str) -> Constraint:
        if self.graph is None:
            return self
        matrix = along_edges(self.graph, shape[0], self.order, what)
        return changed(self, differences=as_map(matrix, "Smooth"), graph=None)

    def residuals(self, factor: Array) -> Tree:
        return self._differences(unit(factor))

    def jacobian(self, factor: Array) -> tuple[Callable[[Array], Tree], Callable[[Tree], Scalar]]:
        lengths, directions = column_norms(factor)[..., None, :], unit(factor)

        def pull(image: Array) -> Array:
            if self.differences is not None:
                spread = self.differences.T @ image
            elif image.shape[-2]:
                ends = [(0, 0)] * (image.ndim - 2) + [(self.order, self.order), (0, 0)]
                xp = namespace(image)
                spread = (-1) ** self.order * xp.diff(xp.pad(image, ends), self.order, axis=-2)
            else:
                spread = 0 * factor
            return self.strength**0.5 * across(directions, spread) / lengths

        return lambda change: self._differences(across(directions, change) / lengths), pull

    def _differences(self, matrix: Array) -> Array:
        if self.differences is None:
            return self.strength**0.5 * namespace(matrix).diff(matrix, self.order, axis=-2)
        return self.strength**0.5 * (self.differences @ matrix)

    def stiffness(self, factor: Array) -> Array:
        rows, sizes = np.ones((len(factor), 1), np.float32), self.differences
        rows = 4**self.order * rows if sizes is None else abs(sizes).T @ (abs(sizes) @ rows)
        return self.strength * rows / column_norms(factor) ** 2
