"""Starts that meet are merged, and rivals that cannot win are given up, at no loss of optimum."""

import numpy as np
import pytest
from synthetic import normal, pair, study

import jaxcpd as cpd
from jaxcpd import defaults
from jaxcpd.compression import refine
from jaxcpd.linalg.cp import CP
from jaxcpd.linalg.trees import stacked
from jaxcpd.multistart.merging import _same

pytestmark = pytest.mark.filterwarnings("ignore::jaxcpd.FitWarning")


def hard(seed, rank=4):
    """Positive factors, which are collinear."""
    lengths = {"s": 20, "i": 16, "j": 15}
    return study({"a": "sij"}, lengths, rank, 25, seed, lambda rng, shape: rng.random(shape))[0]


@pytest.mark.parametrize("complex_values", [False, True])
def test_models_are_the_same_whatever_their_order_signs_and_scales(complex_values):
    rng = np.random.default_rng(0)
    a, b, c = (0.3 * normal(rng, (n, 3), complex_values) for n in (5, 4, 6))
    turn, order = (1j if complex_values else -1) * np.array([1, 2, 3]), [2, 0, 1]
    models = [
        CP(np.ones(3), [a, b, c]),
        CP(np.full(3, 0.5), [2 * (a * turn)[:, order], (b / turn)[:, order], c[:, order]]),
        CP(np.array([1, 1, -1.0]), [a, b, c]),
        CP(np.ones(3), [f[:, [0, 0, 1]] for f in (a, b, c)]),
        CP(np.array([1, 1, 1.1]), [a, b, c]),
    ]
    expected = np.eye(5, dtype=bool)
    expected[:2, :2] = True
    np.testing.assert_array_equal(_same(stacked(models)), expected)


@pytest.mark.parametrize("constraints", [None, {"s": cpd.NonNegative()}])
@pytest.mark.parametrize("seed", range(4))
def test_merged_starts_end_where_they_would_have(seed, constraints, monkeypatch):
    merged = cpd.fit(hard(seed), 4, constraints=constraints)
    monkeypatch.setattr(defaults, "MERGED", -1)
    apart = cpd.fit(hard(seed), 4, constraints=constraints)
    assert merged.loss == pytest.approx(apart.loss, rel=1e-9)
    assert merged.starts.steps.sum() < apart.starts.steps.sum()
    both = (merged.starts.status == "converged") & (apart.starts.status == "converged")
    np.testing.assert_allclose(merged.starts.loss[both], apart.starts.loss[both], 1e-6)


def test_starts_that_fit_alike_with_other_factors_stay_apart():
    result = cpd.fit(study({"a": "si"}, {"s": 12, "i": 9}, 3)[0], 3)
    assert result.starts.at_best.all() and not result.starts.unique


def test_random_starts_each_run_to_their_end():
    assert len(set(cpd.fit(pair()[0], 3, init="random").starts.loss)) > 4


@pytest.mark.parametrize("seed", range(3))
def test_giving_up_rivals_changes_no_answer(seed, monkeypatch):
    quick, solved = cpd.fit(hard(seed, 7), 4), refine._solved
    monkeypatch.setattr(
        refine,
        "_solved",
        lambda last, start, plan, *rest: solved(last, start, plan._replace(to_beat=np.inf), *rest),
    )
    assert quick.loss == pytest.approx(cpd.fit(hard(seed, 7), 4).loss, rel=1e-9)
