"""The choice of a rank, core consistency, and notes on uniqueness."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from synthetic import dense, noisy, normal, pair, real_file, study

import jaxcpd as cpd

CALIBRATION = runpy.run_path(str(Path(__file__).parents[2] / "scripts/calibration.py"))


@pytest.mark.long
def test_select_rank_finds_a_known_rank():
    assert CALIBRATION["rank_is_found"](1, range(2, 5))


@pytest.mark.long
def test_five_samples_are_too_few_to_split():
    found = cpd.select_rank(cpd.read(real_file("nway/claus.mat"), "X"), [2, 3, 4])
    assert found.best == 3 and found.table.held_out.is_monotonic_decreasing
    assert "too few to split" in found.reason and np.isnan(found.split_half).all()
    assert "Rank 3" in str(found) and len(found.plot().axes) == 4


def test_components_that_replicate_win_over_core_consistency():
    rng = np.random.default_rng(0)
    values = noisy(rng, [rng.random((n, 4)) + 0.3 for n in (40, 20, 6, 6)], 40)[0]
    found = cpd.select_rank(values, [3, 4, 5], constraints=cpd.NonNegative())
    assert found.best == 4 and found.split_half[1] > 0.99 and found.core_consistency[2] < 95
    assert list(found.table.columns[-2:]) == ["split_half", "degenerate"]


def test_noise_has_no_sound_rank_and_gets_advice():
    found = cpd.select_rank(normal(np.random.default_rng(0), (30, 12, 11)), [1, 2])
    assert found.best in (1, 2) and "No rank is sound" in found.reason and "Huber" in found.reason


def each_sees_two():
    rng = np.random.default_rng(1)
    scores = normal(rng, (50, 3))
    return {
        name: cpd.Data(
            noisy(rng, [scores[:, own], normal(rng, (8, 2)), normal(rng, (9, 2))], 15)[0],
            ("s", name + "1", name + "2"),
        )
        for name, own in {"x": [0, 1], "y": [0, 2]}.items()
    }


def test_a_data_set_is_judged_on_the_components_that_it_sees():
    data = each_sees_two()
    with pytest.warns(cpd.FitWarning, match="not unique|degenerate"):
        result = cpd.fit(data, 3)
    assert min(cpd.core_consistency(result, data).values()) > 95
    assert not cpd.fit(data, cpd.find_shared(data, 3)).notes


def test_core_consistency_does_not_depend_on_the_scale_of_a_fixed_factor():
    data, truth, _ = pair(snr=0)
    found = [
        cpd.core_consistency(cpd.fit(data, 3, constraints={"s": cpd.Fixed(scores)}), data)["a"]
        for scores in (truth["a"].factors[0], truth["a"].factors[0] * [1, 30, 0.01])
    ]
    assert 100 - found[0] == pytest.approx(100 - found[1], rel=1e-3)


def with_one_column_twice(axis, snr=40):
    rng = np.random.default_rng(0)
    factors = [normal(rng, (n, 3)) for n in (20, 12, 11)]
    factors[axis][:, 1] = factors[axis][:, 0]
    other = noisy(rng, [factors[0], normal(rng, (9, 3)), normal(rng, (8, 3))], snr)[0]
    return {
        "a": cpd.Data(noisy(rng, factors, snr)[0], tuple("sij")),
        "b": cpd.Data(other, tuple("skl")),
    }


@pytest.mark.filterwarnings("ignore:The fit has not converged")
@pytest.mark.parametrize("snr", [None, 40])
def test_components_with_one_column_in_common_are_not_unique(snr):
    with pytest.warns(cpd.FitWarning, match="same column in mode 'j'"):
        result = cpd.fit(with_one_column_twice(2, snr)["a"], 3, starts=1)
    assert not result.starts.unique and "not unique" in result.starts.verdict()


def test_unless_another_data_set_tells_them_apart():
    assert cpd.fit(with_one_column_twice(2), 3).starts.unique
    with pytest.warns(cpd.FitWarning, match="same column in mode 's'"):
        cpd.fit(with_one_column_twice(0), 3)


def test_kruskal_ranks_of_two_can_be_too_low():
    rng = np.random.default_rng(0)
    flat = [normal(rng, (n, 2)) @ normal(rng, (2, 3)) for n in (10, 9)]
    factors = [*flat, normal(rng, (8, 3))]
    with pytest.warns(cpd.FitWarning, match=r"only \[2, 2, 3\]"):
        cpd.fit(dense(np.ones(3), factors), 3, init=cpd.CP(np.ones(3), factors))
    factors[1] = normal(rng, (9, 3))
    assert cpd.fit(dense(np.ones(3), factors), 3).starts.unique


def test_recover_does_not_vouch_for_mixed_components():
    rng = np.random.default_rng(3)
    factors = [
        rng.permuted(normal(rng, (50, 3)) * (np.arange(50) < 3)[:, None], axis=0) for _ in "ijk"
    ]
    factors[1][:, 2] = factors[1][:, 0]
    with pytest.warns(cpd.FitWarning) as notes:
        result = cpd.recover(cpd.sketch(dense(np.ones(3), factors), 22), 3)
    assert not result.converged and sum("Kruskal" in str(n.message) for n in notes) == 1


def test_identifiability_takes_kruskal_ranks():
    assert cpd.identifiability((100,) * 3, 12, 4, 2, kruskal_ranks=(2, 4, 4)).theorem == 1
    assert not cpd.identifiability((100,) * 3, 12, 4, 2, kruskal_ranks=(1, 4, 4)).identifiable
    # Seven columns with one non-zero each cannot all differ in six rows.
    assert not cpd.identifiability((6, 100, 100), (6, 20, 20), 7, (1, 2, 2)).identifiable
    assert cpd.identifiability((6, 100, 100), (6, 20, 20), 7, (3, 2, 2)).identifiable
    with pytest.raises(ValueError, match="at most"):
        cpd.identifiability((6, 100, 100), 6, 7, 1, kruskal_ranks=6)


def test_the_verdict_says_what_the_starts_rule_out():
    data = study({"a": "ijk"}, dict.fromkeys("ijk", 8), 2)[0]
    for starts, words in {1: "rules out no", 8: "under 31%", 40: "under 7.2%"}.items():
        assert words in cpd.fit(data, 2, starts=starts).starts.verdict()


@pytest.mark.parametrize("seed", range(3))
def test_few_hidden_entries_do_not_excuse_a_rank_that_is_far_too_low(seed):
    data = study({"a": "sij"}, {"s": 12, "i": 6, "j": 4}, 3, 30, seed)[0]
    found = cpd.select_rank(data, [1, 2, 3])
    assert found.best == 3 and "12 indices of mode 's'" in found.reason
