"""No data set takes over a fit by its kind or width, and the result tells who had the say."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from synthetic import assert_same_factors, dense

import jaxcpd as cpd

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts/weighting.py"))
tensor, table, matches = SCRIPT["tensor"], SCRIPT["table"], SCRIPT["matches"]

quiet = pytest.mark.filterwarnings("ignore::jaxcpd.FitWarning")


def match(result, factors):
    return cpd.match_score(result["t"], (None, factors))


def beside(kind, width, noise=0.5, tensor_noise=0.5, seed=0, **shape):
    rng = np.random.default_rng(seed)
    data, factors = tensor(rng, tensor_noise, positive=kind == "counts", **shape)
    return {"t": data, "y": table(rng, kind, factors[0], width, noise)}, factors


@quiet
@pytest.mark.parametrize("width", [2, 4, 12, 400])
@pytest.mark.parametrize("kind", SCRIPT["KINDS"])
def test_no_table_harms_a_well_measured_tensor(kind, width):
    alone, coupled = matches(kind, width, 0.5, 0.5)
    assert alone > 0.99 and coupled > alone - 0.005


@quiet
@pytest.mark.parametrize("width", [3, 6, 50])
@pytest.mark.parametrize("kind", ["measurements", "counts", "unscaled"])
def test_an_informative_table_helps_a_noisy_tensor(kind, width):
    alone, coupled = matches(kind, width, 0.1, 3)
    assert coupled > alone + 0.01


@quiet
@pytest.mark.parametrize(
    "kind, width", [("percentages", 50), ("percentages", 400), ("classes", 50), ("classes", 2000)]
)
def test_many_shares_or_classes_do_not_overrule_a_noisy_tensor(kind, width):
    """Their leading directions are a few large entries, which leave no residual."""
    changes = []
    for seed in range(5):
        data, factors = beside(kind, width, 1, 2.5, seed)
        alone, coupled = (match(cpd.fit(d, 3), factors) for d in ({"t": data["t"]}, data))
        changes.append(coupled - alone)
    assert min(changes) > -0.02 and np.mean(changes) > -0.002


@quiet
@pytest.mark.parametrize("flaw", ["uneven noise", "another component"])
def test_precise_markers_among_many_columns_do_not_yield_to_a_flawed_tensor(flaw):
    kept = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        data, factors = tensor(rng, 0.5)
        if flaw == "uneven noise":
            data.values += rng.normal(0, 3 * rng.lognormal(0, 0.6, (10, 8)), (60, 10, 8))
        else:
            data.values += 0.7 * dense([1], [rng.normal(size=(n, 1)) for n in (60, 10, 8)])
        markers = rng.normal(np.tile(factors[0], 2) @ np.eye(6, 30), 0.05)
        result = cpd.fit({"t": data, "y": cpd.Data(markers, ("s", "c"))}, 3)
        kept.append(result.sigma["y"] < 0.06 and match(result, factors) > 0.8)
    assert np.mean(kept) > 0.5


@quiet
def test_a_table_of_noise_is_discounted_only_beside_a_noisy_tensor():
    clean, noisy = (cpd.fit(beside("noise", 50, tensor_noise=n)[0], 3) for n in (0.5, 4))
    assert clean.discount == {"t": 1, "y": 1}
    assert noisy.discount["t"] == 1 and noisy.discount["y"] < 0.6


@quiet
@pytest.mark.parametrize(
    "change",
    [
        "gaps",
        "absent",
        "huber",
        "spare",
        "uncentred",
        "repeated",
        "two",
        "noisy",
        "linear",
        "cube",
        "visits",
        "twice",
    ],
)
def test_classes_yield_however_they_come(change):
    data, factors = beside("classes", 4, tensor_noise=0.2)
    rng, y, rank, couplings = np.random.default_rng(1), data["y"].values, 3, {}
    if change == "gaps":
        for own in data.values():
            own.values[rng.random(own.values.shape) < 0.15] = np.nan
    elif change == "absent":
        y[:20] = np.nan
    elif change == "huber":
        data["t"] = cpd.Data(data["t"].values, data["t"].modes, loss=cpd.Huber())
    elif change == "spare":
        rank = 4
    elif change == "uncentred":
        y += 0.25
    elif change == "repeated":
        data["y"] = cpd.Data(np.tile(y, 4), ("s", "c"))
    elif change == "two":
        data["z"] = cpd.Data(table(rng, "percentages", factors[0], 3, 1).values, ("s", "d"))
    elif change == "visits":
        data["y"] = cpd.Data(y[:, :, None] * np.ones(3), ("s", "c", "v"))
    elif change == "twice":
        data["z"] = table(rng, "percentages", factors[0], 4, 1)
    elif change == "noisy":
        couplings = {"s": cpd.Noisy(0.01)}
    elif change == "linear":
        data["y"] = cpd.Data(y[::2], ("s", "c"))
        couplings = {"s": cpd.Linear({"y": np.eye(60)[::2]})}
    else:
        data["y"] = cpd.Data(y.reshape(60, 2, 2), ("s", "c", "d"))
    result = cpd.fit(data, rank, couplings=couplings, starts=2)
    weights, found = result["t"]
    strongest = np.argsort(-abs(weights))[:3]
    assert cpd.match_score((None, [f[:, strongest] for f in found]), (None, factors)) > 0.99


def test_a_precise_narrow_table_keeps_its_own_sigma():
    data, _ = beside("measurements", 6, 0.01, 2)
    result = cpd.fit(data, 3)
    assert result.sigma["y"] == pytest.approx(0.01, rel=0.2) and result.say["y"] > 0.99


@pytest.mark.parametrize("noise", [0.3, 3])
def test_one_outcome_gets_the_sigma_of_its_noise(noise):
    data, _ = beside("measurements", 1, noise, 0.2, shape=(200, 10, 8))
    result = cpd.fit(data, 3)
    assert result.sigma["y"] == pytest.approx(noise, rel=0.15)
    assert result.noise["y"] == pytest.approx(noise, rel=0.15)


@quiet
@pytest.mark.parametrize("kind, width", [("percentages", 4), ("noise", 3000), ("counts", 20)])
def test_units_order_and_the_pure_layer_change_no_say(kind, width):
    data, _ = beside(kind, width, 1, 1)
    result = cpd.fit(data, 3)
    y = cpd.Data(data["y"].values.T * 1000, ("c", "s"), loss=data["y"].loss)
    other = cpd.fit({"y": y, "t": cpd.Data(data["t"].values * 1e-9, data["t"].modes)}, 3)
    assert other.say == pytest.approx(result.say, rel=0.05)
    assert cpd.match_score(result["t"], other["t"]) > 0.9999
    for problem in (cpd.Problem(data, 3), cpd.Problem(data, 3, shrink=result)):
        assert problem.loss(problem.params(result)) == pytest.approx(result.loss, rel=1e-4)


@quiet
@pytest.mark.parametrize("gaps", [False, True])
def test_wide_noise_is_discounted_and_its_one_component_still_counts(gaps):
    data, factors = beside("one component", 5000, 3, 1.5, shape=(30, 10, 6))
    if gaps:
        data["t"].values[np.random.default_rng(1).random((30, 10, 6)) < 0.3] = np.nan
    alone, result = cpd.fit({"t": data["t"]}, 3), cpd.fit(data, 3, starts=2, shrink=gaps)
    assert match(result, factors) > match(alone, factors)
    assert result.weight["y"] == result.discount["y"] < 0.3 and "weight" in str(result)
    assert result.sigma["y"] == pytest.approx(3, rel=0.02)
    assert result.explained["y"] > 0.07


@quiet
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("scales", [(1, 20000), (30, 1)], ids=["columns", "rows"])
def test_wide_noise_of_uneven_size_does_no_harm_either(scales, seed):
    data, factors = beside("noise", 20000, tensor_noise=1, seed=seed, shape=(30, 10, 6))
    data["y"].values *= np.random.default_rng(seed).lognormal(0, 0.1 + (scales[0] == 1), scales)
    alone, coupled = (match(cpd.fit(d, 3, starts=4), factors) for d in ({"t": data["t"]}, data))
    assert coupled > alone - 0.02


def test_counts_beside_centred_data_are_named_as_the_cause():
    data, _ = beside("noise", 1)
    counts = cpd.Data(np.random.default_rng(0).poisson(5, (60, 30)), ("s", "c"), loss=cpd.Poisson())
    with pytest.warns(cpd.FitWarning) as notes:
        cpd.fit(data | {"y": counts}, 3, starts=1, solver=cpd.ALS(max_steps=50))
    assert any("counts of 'y' keep the scores" in str(note.message) for note in notes)


def test_a_wide_data_set_with_clear_components_keeps_its_weight():
    result = cpd.fit(beside("measurements", 3000)[0], 3)
    assert result.weight == {"t": 1, "y": 1}


def test_given_sigmas_are_used_as_they_are_and_the_loser_is_named():
    data, factors = beside("classes", 4, tensor_noise=0.2)
    data["y"].sigma = 0.003
    with pytest.warns(cpd.FitWarning) as notes:
        result = cpd.fit(data, 3)
    assert result.sigma["y"] == 0.003 and match(result, factors) < 0.9
    assert any("of 't', and one of its own would" in str(note.message) for note in notes)


def test_say_is_the_share_of_the_information():
    data, _ = beside("measurements", 20, 1)
    result = cpd.fit(data, 3)
    grams = {}
    for name, (weights, factors) in result.models.items():
        loadings = dense(weights, [np.eye(3), *factors[1:]]).reshape(3, -1) / result.sigma[name]
        grams[name] = loadings @ loadings.T
    for name, own in grams.items():
        share = np.trace(np.linalg.solve(sum(grams.values()), own)) / 3
        assert result.say[name] == pytest.approx(share, rel=1e-8)
    assert sum(result.fitted.values()) == pytest.approx(3 * (60 + 10 + 8 + 20 - 2))


@quiet
@pytest.mark.parametrize("gaps, width", [(False, 30), (True, 30), (False, 8)])
def test_at_too_low_a_rank_the_larger_wins_and_the_other_is_named(gaps, width):
    rng = np.random.default_rng(3)
    scores = rng.standard_normal((50, 4))
    large = rng.normal(scores[:, :2] @ rng.standard_normal((2, 900)), 1)
    small = rng.normal(scores[:, 2:] @ rng.standard_normal((2, width)), 0.7)
    small[:5] = np.nan if gaps else small[:5]
    data = {"large": cpd.Data(large, ("s", "a")), "small": cpd.Data(small, ("s", "b"))}
    low, enough = cpd.fit(data, 2), cpd.fit(data, 4)
    assert low.explained["large"] > 0.6 and any("of 'small'" in n for n in low.notes)
    assert enough.explained["small"] > 0.7 and not any("of its own" in n for n in enough.notes)


@quiet
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(3))
def test_components_shrunk_out_of_a_data_set_do_not_overflow_its_own_fit(seed):
    rng = np.random.default_rng(seed)
    scores = rng.standard_normal((200, 5))
    loadings = [rng.normal(size=(n, 3)) for n in (30, 2)]
    cube = rng.normal(dense(np.ones(3), [scores[:, :3], *loadings]))
    flat = rng.normal(scores[:, [0, 1, 3, 4]] @ rng.normal(size=(60, 4)).T)
    cube[177:], flat[:89] = np.nan, np.nan
    result = cpd.fit({"t": cpd.Data(cube, ("s", "a", "b")), "y": cpd.Data(flat, ("s", "c"))}, 5)
    assert result.shrunk and result.explained["y"] > 0.7


def test_an_outcome_is_called_memorised_only_if_it_is():
    data, _ = beside("noise", 1)
    assert cpd.fit(data, 3).explained["y"] < 0.2
    with pytest.warns(cpd.FitWarning) as notes:
        cpd.fit(cpd.equal_blocks(data), 3, starts=2)
    assert any("'y' is memorised" in str(note.message) for note in notes)
    assert cpd.fit(cpd.equal_blocks(beside("measurements", 1, 0.1)[0]), 3).explained["y"] > 0.99


def test_labels_and_a_rank_study_get_the_same_say():
    data, _ = beside("percentages", 4, tensor_noise=0.2)
    labelled = {n: xr.DataArray(d.values, {"s": range(60)}, d.modes) for n, d in data.items()}
    labelled["y"] = labelled["y"][::-1]
    assert_same_factors(cpd.fit(data, 3), cpd.fit(labelled, 3), 1e-5)
    assert cpd.select_rank({**data}, [2, 3, 4], starts=4).results[3].explained["t"] > 0.98
