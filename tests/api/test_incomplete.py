"""Preprocessing, scores and notes, for studies with gaps."""

import numpy as np
import pytest
from synthetic import dense, normal, study

import jaxcpd as cpd


def test_narrow_types_are_summed_in_double_precision():
    rng = np.random.default_rng(0)
    centred = cpd.center(
        cpd.Data(rng.normal(500, 1, (400_000, 2, 2)).astype("f"), tuple("sij")), "s"
    )
    assert centred.values.dtype == "f" and abs(centred.values.mean(0, dtype=float)).max() < 1e-6
    halves = cpd.Data(rng.uniform(100, 400, (4, 50, 50)).astype("f2"), tuple("sij"))
    np.testing.assert_allclose((cpd.scale(halves, "s").values ** 2).mean((1, 2)), 1, rtol=1e-5)
    norm = np.linalg.norm(halves.values.astype(float))
    assert cpd.equal_blocks(halves)["data"].sigma == pytest.approx(norm)


def test_an_array_of_sigmas_keeps_its_meaning():
    values, sigma = 1 + np.random.default_rng(0).random((2, 6, 5, 4))
    data = cpd.Data(values, tuple("sij"), sigma=sigma)
    scaled, equal = cpd.scale(data, "i"), cpd.equal_blocks(data)["data"]
    np.testing.assert_allclose(scaled.values / scaled.sigma, values / sigma)
    np.testing.assert_allclose(
        values / equal.sigma, values / sigma / np.linalg.norm(values / sigma)
    )


class ExactlyBackwards(cpd.Coupling):
    linear = True

    def params(self, layout, factors):
        return {"latent": factors["a"]}

    def factors(self, layout, params):
        return {"a": params["latent"], "b": params["latent"][::-1]}


class Same(cpd.Exact):
    closed_form = True


def test_scores_go_by_what_a_coupling_does_and_not_by_its_name(tmp_path):
    data = study({"a": "sij", "b": "skl"}, dict.fromkeys("sijkl", 6), 1, None)[0]
    cpd.fit(data, 1, couplings={"s": Same()}).save(tmp_path / "fit.nc")
    predicted = cpd.load(tmp_path / "fit.nc").predict({"a": data["a"]}, "b")
    np.testing.assert_allclose(predicted, data["b"].values, atol=1e-8)
    data["b"].values = data["b"].values[::-1]
    result = cpd.fit(data, 1, couplings={"s": ExactlyBackwards()}, starts=1)
    with pytest.raises(ValueError, match="no common scores under its coupling, ExactlyBackwards"):
        result.predict({"a": data["a"]}, "b")


def test_rows_that_a_linear_coupling_does_not_settle_are_named():
    rng, pairs = np.random.default_rng(0), np.kron(np.eye(6), [1, 1])
    shared = normal(rng, (12, 2))
    data = {
        name: cpd.Data(
            dense(np.ones(2), [own, *normal(rng, (2, 7, 2))]), ("s", name + "1", name + "2")
        )
        for name, own in {"fine": shared, "coarse": pairs @ shared}.items()
    }
    data["fine"].values[[0, 4, 5]] = np.nan  # Row 0 follows from its partner and their sum.
    with pytest.warns(cpd.FitWarning, match="'fine' has no data in mode 's' at 4, 5, and"):
        result = cpd.fit(data, 2, couplings={"s": cpd.Linear({"coarse": pairs})})
    assert len(result.notes) == 1


@pytest.mark.parametrize(
    ("constraints", "advice"),
    [
        ({}, "Add constraints=Ridge.0.001., lower the rank, or use NonNegative"),
        (
            {"i": cpd.NonNegative()},
            "lower the rank, or constrain the signs of its other modes too.$",
        ),
        (cpd.Ridge(1e-12), "Raise the strength of Ridge"),
    ],
)
def test_a_note_advises_nothing_that_is_in_use(constraints, advice):
    a, b = 1 + np.random.default_rng(0).random((2, 5, 1))
    values = sum(dense(np.ones(1), list(own)) for own in ((a, a, b), (a, b, a), (b, a, a)))
    start = cpd.CP(np.array([300, -300]), [np.c_[a + b / 300, a]] * 3)
    with pytest.warns(cpd.FitWarning, match=advice):
        cpd.fit(
            cpd.Data(values, tuple("ijk"), sigma=1),
            2,
            constraints=constraints,
            init=start,
            solver=cpd.ALS(max_steps=5),
        )
