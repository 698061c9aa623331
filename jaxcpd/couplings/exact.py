"""One factor for all data sets (Cohen et al. 2016, Eq. 10)."""

from typing import ClassVar

import numpy as np

from jaxcpd.couplings import columns as cols
from jaxcpd.couplings.base import Basis, Coupling
from jaxcpd.couplings.block import Factors, Params
from jaxcpd.couplings.layout import Layout
from jaxcpd.couplings.selection import Selection
from jaxcpd.linalg.arrays import Array
from jaxcpd.linalg.solves import add_grams


class Exact(Selection):
    """C_n = C: every data set has the same factor, or the columns of it that `rank` lists."""

    averages: ClassVar[bool] = True
    closed_form: ClassVar[bool] = True

    def params(self, layout: Layout, factors: Factors) -> Params:
        return {"latent": cols.first_of_each(factors, self.columns(layout))}

    def factors(self, layout: Layout, params: Params) -> Factors:
        return {
            name: cols.take(params["latent"], own) for name, own in self.columns(layout).items()
        }

    def basis(self, layout: Layout) -> Basis:
        alike = len({frozenset(own) for own in self.columns(layout).values()}) == 1
        return "common" if alike else "union"

    def carry(
        self, columns: np.ndarray, source: str, target: str, rough: bool
    ) -> np.ndarray | None:
        return columns

    def adjoint(self, layout: Layout, matrices: Factors) -> Params:
        return {"latent": layout.total(self._spread(layout, matrices))}

    def grams(self, layout: Layout, grams: Factors) -> Params:
        once = {name: gram.mT for name, gram in self._spread(layout, grams).items()}
        twice = self._spread(layout, once)
        return {"latent": add_grams([layout.summed(n, gram) for n, gram in twice.items()]).mT}

    def stackable(self, layout: Layout) -> Coupling:
        columns = self.columns(layout)
        if len(set(columns.values())) == 1:
            return self
        places = np.eye(cols.count(columns), dtype=np.float32)
        return Picked({name: places[list(own)] for name, own in columns.items()})

    def padded(self, layout: Layout, name: str, rows: int) -> Coupling | None:
        return self if len(layout.members) == 1 else None

    def _spread(self, layout: Layout, matrices: Factors) -> Factors:
        """Each data set's columns in their latent places."""
        columns = self.columns(layout)
        size = cols.count(columns)
        return {name: cols.spread(m, columns[name], size) for name, m in matrices.items()}


class Picked(Exact):
    """Each data set's columns are picked by a matrix of zeros and ones, which can be stacked."""

    picks: dict[str, Array]

    closed_form: ClassVar[bool] = True

    def factors(self, layout: Layout, params: Params) -> Factors:
        return {name: params["latent"] @ pick.T for name, pick in self.picks.items()}

    def _spread(self, layout: Layout, matrices: Factors) -> Factors:
        return {name: matrix @ self.picks[name] for name, matrix in matrices.items()}
