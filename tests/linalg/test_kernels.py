"""Kernels against plain NumPy formulas."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from synthetic import dense, normal, unit

import jaxcpd as cpd
from jaxcpd import defaults
from jaxcpd.forms.projection import one_pass
from jaxcpd.forms.tucker import Tucker
from jaxcpd.linalg import products
from jaxcpd.linalg.cp import expand
from jaxcpd.linalg.gevd import Gevd
from jaxcpd.linalg.matching import assign
from jaxcpd.linalg.solves import conjugate_gradients, invert
from jaxcpd.linalg.subspaces import leading, probe

SHAPES = [(5, 4), (5, 4, 3), (2, 6, 9), (3, 1, 4, 5), (2, 3, 2, 3, 4)]


def drawn(shape, complex_values=True, rank=3):
    rng = np.random.default_rng(len(shape))
    factors = [normal(rng, (n, rank), complex_values) for n in shape]
    return normal(rng, shape, complex_values), factors


@pytest.mark.parametrize("shape", SHAPES)
def test_products(shape):
    tensor, factors = drawn(shape)
    np.testing.assert_allclose(expand(factors), dense(np.ones(3), factors))
    weights = np.abs(tensor)
    for axis, length in enumerate(shape):
        others = factors[:axis] + factors[axis + 1 :]
        rows = np.array(
            [
                np.prod([f[i] for f, i in zip(others, index)], axis=0)
                for index in np.ndindex(*map(len, others))
            ]
        )
        unfolded = np.moveaxis(tensor, axis, 0).reshape(length, -1)
        np.testing.assert_allclose(products.mttkrp(tensor, factors, axis), unfolded @ rows)
        np.testing.assert_allclose(products.gram(factors, axis), rows.T @ rows.conj())
        np.testing.assert_allclose(
            products.row_grams(weights, factors, axis),
            np.einsum("ij,jr,js->irs", np.abs(unfolded), rows, rows.conj()),
        )
        np.testing.assert_allclose(
            products.mode_product(tensor, factors[axis], axis),
            np.moveaxis(np.tensordot(tensor, factors[axis], (axis, 0)), -1, axis),
        )


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("block", [7, 50, 10**6])
def test_a_pass_in_blocks_equals_the_whole_products(monkeypatch, order, block):
    monkeypatch.setattr(defaults, "HOST_BLOCK", block)
    tensor, factors = drawn((7, 3, 6, 9), rank=2)
    u, _, w, x = (np.linalg.qr(factor)[0] for factor in factors)
    look = one_pass(np.asarray(tensor, order=order), [u, None, w, x])
    assert look.scale == pytest.approx(np.linalg.norm(tensor))
    t, (u, w, x) = tensor / look.scale, (b.conj() for b in (u, w, x))
    np.testing.assert_allclose(look.core, np.einsum("ijkl,ia,kc,ld->ajcd", t, u, w, x))
    np.testing.assert_allclose(look.sides[0], np.einsum("ijkl,kc,ld->ijcd", t, w, x))
    np.testing.assert_allclose(look.sides[3], np.einsum("ijkl,ia,kc->ajcl", t, u, w))


def test_a_core_with_full_size_factors_gives_the_projected_tensors_error():
    tensor, factors = drawn((7, 6, 5))
    bases = tuple(probe(n, 4) for n in tensor.shape)
    look = one_pass(tensor, bases)
    projected = np.einsum("abc,ia,jb,kc->ijk", look.core, *bases)
    error = Tucker(look.scale, look.core, bases, look.lost).error(factors)
    assert error == pytest.approx(np.sum(np.abs(projected - dense(np.ones(3), factors)) ** 2))


def test_leading_vectors_match_the_svd():
    rng = np.random.default_rng(0)
    matrix = normal(rng, (80, 4), True) @ normal(rng, (4, 60), True) + 0.1 * normal(rng, (80, 60))
    left, values, _ = np.linalg.svd(matrix)
    basis, found = leading([matrix[:, :25], matrix[:, 25:]], 4)
    np.testing.assert_allclose(found, values[:4], rtol=1e-9)
    np.testing.assert_allclose(np.abs(basis.conj().T @ left[:, :4]), np.eye(4), atol=1e-7)


def test_invert_handles_scales_batches_and_singular_matrices(x64):
    rng = np.random.default_rng(0)
    scales = np.array([1e-9, 1, 1e9, 5])
    mixes = normal(rng, (3, 9, 4), True) * scales
    grams = mixes.conj().swapaxes(1, 2) @ mixes
    np.testing.assert_allclose(invert(grams), np.linalg.inv(grams), rtol=1e-9)
    singular = np.array([[1.0, 1, 0], [1, 1, 0], [0, 0, 0]])
    np.testing.assert_allclose(
        np.array([2.0, 2, 0]) @ invert(singular) @ singular, [2, 2, 0], atol=1e-2
    )


def test_conjugate_gradients(x64):
    mix = normal(np.random.default_rng(0), (12, 6), True)
    matrix, target = mix.conj().T @ mix, mix[0]
    found = conjugate_gradients(lambda x: matrix @ x, jnp.asarray(target), lambda x: x, 1e-12, 50)
    np.testing.assert_allclose(found, np.linalg.solve(matrix, target))


@pytest.mark.parametrize("shape", [(6, 5, 2), (2, 4, 7), (3, 5, 2, 4), (3, 7, 3), (2, 3, 2, 5)])
@pytest.mark.parametrize("complex_values", [False, True])
def test_the_algebraic_start_is_exact_without_noise(shape, complex_values):
    _, factors = drawn(shape, complex_values, rank=4)
    tensor = dense(np.ones(4), factors)
    np.testing.assert_allclose(dense(np.ones(4), Gevd(tensor, 4).factors()), tensor, atol=1e-9)


def test_match_score_is_blind_to_order_sign_and_scale():
    _, factors = drawn((6, 5, 4))
    other = [f[:, [2, 0, 1]] * np.array([-1e-200, 1e200j, 0.5]) for f in factors]
    assert cpd.match_score((np.ones(3), factors), (np.arange(3), other)) == pytest.approx(1)


def test_match_score_agrees_with_tensorly():
    from tensorly.metrics import congruence_coefficient

    rng = np.random.default_rng(0)
    a, b = ([unit(normal(rng, (n, 4))) for n in (6, 5, 4)] for _ in range(2))
    expected = congruence_coefficient(a, b)[0]
    assert cpd.match_score((None, a), (None, b)) == pytest.approx(expected)


def test_match_score_with_dead_components_and_bad_input():
    _, factors = drawn((6, 5, 4))
    dead = [factors[0] * [1, 0, np.nan], *factors[1:]]
    assert cpd.match_score((None, factors), (None, dead)) == pytest.approx(1 / 3)
    with pytest.raises(ValueError, match="shape"):
        cpd.match_score((None, factors), (None, factors[:2]))
    with pytest.raises(TypeError, match="pair"):
        cpd.match_score(factors, factors)


@pytest.mark.parametrize("shape", [(1, 1), (4, 4), (3, 7), (7, 3), (20, 20)])
def test_the_cheapest_pairing_costs_what_scipys_does(shape):
    for seed in range(20):
        costs = np.random.default_rng(seed).random(shape).round(1 + seed % 3) - seed % 2
        rows, columns = assign(costs)
        assert len(set(rows)) == len(set(columns)) == min(shape) and (np.diff(rows) > 0).all()
        assert costs[rows, columns].sum() == pytest.approx(
            costs[linear_sum_assignment(costs)].sum()
        )
