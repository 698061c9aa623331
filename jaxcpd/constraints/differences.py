"""Matrices that take differences along an uneven axis, or along the edges of a graph."""

from typing import Any, NamedTuple

import numpy as np


class Edges(NamedTuple):
    """Pairs of indices, each once, and their weights. An adjacency matrix also gives a length."""

    pairs: np.ndarray
    weights: np.ndarray
    length: int | None

    def among(self, nodes: np.ndarray) -> "Edges":
        """Those between some nodes, which are given in rising order and numbered anew."""
        kept = np.isin(self.pairs, nodes).all(axis=1)
        return Edges(np.searchsorted(nodes, self.pairs[kept]), self.weights[kept], len(nodes))


def edges_of(graph: Any) -> Edges:
    if hasattr(graph, "nnz"):
        listed = graph.tocsr().tocoo()
        weights = listed.data.astype(float)
        if graph.shape[0] != graph.shape[1] or not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError(
                "The adjacency matrix of Smooth must be square, finite and not negative."
            )
        pairs, length = np.c_[listed.row, listed.col], graph.shape[0]
    else:
        pairs, length = np.asarray(graph if hasattr(graph, "shape") else list(graph)), None
        if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
            raise TypeError(
                "The graph of Smooth must be pairs of whole numbers, or a sparse adjacency matrix, "
                f"not {pairs.dtype} of shape {pairs.shape}."
            )
        weights = np.ones(len(pairs))
    heaviest = np.argsort(-weights, kind="stable")
    pairs, firsts = np.unique(np.sort(pairs[heaviest]).astype(int), axis=0, return_index=True)
    return Edges(pairs, weights[heaviest][firsts], length)


def along_edges(edges: Edges, length: int, order: int, what: str) -> Any:
    """The incidence matrix D; then the Laplacian D'D, D D'D, and so on."""
    import scipy.sparse

    pairs, weights, own = edges
    if own is not None and own != length:
        raise ValueError(f"The graph of Smooth has {own} nodes, but {what} has {length} rows.")
    if (outside := pairs[(pairs < 0) | (pairs >= length)]).size:
        raise ValueError(
            f"The graph of Smooth has the index {outside[0]}, but {what} has {length} rows, "
            "numbered from 0."
        )
    entries = np.outer(weights**0.5, [-1, 1]).ravel(), (np.arange(pairs.size) // 2, pairs.ravel())
    matrix = incidence = scipy.sparse.csr_array(entries, shape=(len(pairs), length))
    for k in range(1, order):
        matrix = (incidence.T if k % 2 else incidence) @ matrix
    return matrix


def along_axis(labels: np.ndarray, order: int) -> Any:
    """Divided differences, whose squares add up to an integral over the axis.

    `None` if they are the plain ones, or the labels are no positions.
    """
    import pandas as pd  # Loaded by xarray, the only source of labels.

    index = pd.Index(labels, tupleize_cols=False).infer_objects()
    labels = (index.tz_convert(None) if getattr(index, "tz", None) else index).to_numpy()
    if labels.dtype.kind not in "iufmM" or len(labels) <= order:
        return None
    times = labels.dtype.kind in "mM"
    places = np.where(
        np.isnan(labels), np.nan, (labels - labels[0] if times else labels).astype(float)
    )
    ranked = np.argsort(places)
    if not (np.isfinite(places).all() and np.diff(places[ranked]).all()):
        return None
    places = (places - places.min()) / np.ptp(places) * (len(places) - 1)
    if np.allclose(abs(np.diff(places)), 1, rtol=1e-9):
        return None
    import scipy.sparse

    matrix, places = scipy.sparse.eye_array(len(places), format="csr")[ranked], places[ranked]
    for k in range(1, order + 1):
        widths = (places[k:] - places[:-k]) / k
        matrix = scipy.sparse.diags_array(1 / widths) @ (matrix[1:] - matrix[:-1])
    return scipy.sparse.diags_array(widths**0.5) @ matrix
