"""Products with sparse tensors, whole and in blocks, against dense ones."""

import numpy as np
import pytest
import scipy.sparse
from synthetic import dense, normal

from jaxcpd import defaults
from jaxcpd.data.entries import Entries
from jaxcpd.forms.masked import Masked
from jaxcpd.forms.sparse import SparseTensor
from jaxcpd.linalg import sparse
from jaxcpd.linalg.products import Memo, project, unfold

SHAPES = [(9, 7), (9, 7, 8), (5, 4, 6, 3)]


def drawn(shape, complex_values, missing=False):
    rng = np.random.default_rng(len(shape))
    values = normal(rng, shape, complex_values) * (rng.random(shape) < 0.4)
    return rng, values, Entries.of(scipy.sparse.coo_array(values), missing)


@pytest.mark.parametrize("temporary", [7, 2**20])
@pytest.mark.parametrize("whole", [None, 0, 1, -1])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_projection(shape, whole, temporary, monkeypatch):
    monkeypatch.setattr(defaults, "TEMPORARY", temporary)
    rng, values, entries = drawn(shape, True)
    matrices = [normal(rng, (n, 2)) for n in shape]
    if whole is not None:
        matrices[whole] = None
    np.testing.assert_allclose(entries.project(matrices), project(values, matrices), atol=1e-12)


@pytest.mark.parametrize("shape", SHAPES)
def test_leading_vectors(shape, monkeypatch):
    monkeypatch.setattr(defaults, "SPARSE_ITERATIONS", (1000, 1000))
    _, values, entries = drawn(shape, True)
    for axis in range(len(shape)):
        left = np.linalg.svd(unfold(values, axis))[0][:, :2]
        np.testing.assert_allclose(np.linalg.svdvals(left.conj().T @ entries.leading(axis, 2)), 1)


def test_keys_keep_the_lexical_order_of_a_shape_beyond_64_bits():
    indices = np.random.default_rng(0).choice([0, 5, 2**40 - 1], (4, 200))
    order = sparse.linear_keys(indices, (2**40,) * 4).argsort(kind="stable")
    np.testing.assert_array_equal(order, np.lexsort(indices[::-1]))


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_blocks_of_entries_add_up_to_the_dense_form(shape, missing, batch, monkeypatch):
    monkeypatch.setattr(defaults, "SPARSE_BLOCK", 1)
    rng, values, entries = drawn(shape, True, missing)
    assert len(entries.values) > 2 * max(shape)
    form = SparseTensor(1.0, entries.indices, entries.values, shape, missing)
    masked = Masked(1.0, values, (values != 0) | (not missing), None)
    factors = [normal(rng, (*batch, n, 3), True) for n in shape]
    np.testing.assert_allclose(form.error(factors), masked.error(factors))
    for axis, factor in enumerate(factors):
        ours, theirs = (own.quadratic(factors, axis, Memo()) for own in (form, masked))
        np.testing.assert_allclose(ours.descent(factor), theirs.descent(factor))


@pytest.mark.parametrize("constant", [(), (0,), (1,), (0, 2), (0, 1, 2)])
def test_gaps_that_repeat_along_axes_give_each_row_its_gram_matrix(constant):
    rng, shape = np.random.default_rng(0), (5, 4, 6)
    pattern = rng.random([1 if k in constant else n for k, n in enumerate(shape)])
    weights = np.broadcast_to(pattern * (pattern > 0.3), shape)
    form = Masked(1.0, np.zeros(shape), weights > 0, weights)
    factors = [normal(rng, (n, 2), True) for n in shape]
    for axis in range(3):
        design = dense(np.ones(2), [np.eye(2), *factors[:axis], *factors[axis + 1 :]]).reshape(
            2, -1
        )
        expected = np.einsum("in,rn,sn->irs", unfold(weights, axis), design, design.conj())
        np.testing.assert_allclose(form.grams(factors, axis, Memo()), expected)
