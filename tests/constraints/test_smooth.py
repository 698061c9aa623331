"""`Smooth` follows the physical axis."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from synthetic import dense, unit

import jaxcpd as cpd

UNEVEN = np.r_[np.arange(20.0), np.arange(20, 100, 8.0)]


def line(labels, places=UNEVEN):
    rng = np.random.default_rng(0)
    clean = dense(np.ones(1), [1 + rng.random((6, 1)), 1 + places[:, None] / 20, np.ones((5, 1))])
    return xr.DataArray(rng.normal(clean, 0.1), {"w": labels}, ("s", "w", "b")), clean


def cost(values, constraint):
    """What the constraint adds to the pure loss, and the column that it is for."""
    plain, smooth = (cpd.Problem(values, 1, constraints={"w": c}) for c in ([], constraint))
    params = smooth.init(jax.random.key(0))
    added = jax.jit(cpd.Problem.loss)(smooth, params) - plain.loss(params)
    return float(added), np.asarray(smooth.models(params)["data"].factors[1][:, 0])


def test_a_straight_line_stays_straight_on_an_uneven_axis_in_any_order():
    values, clean = line(UNEVEN)
    order = np.random.default_rng(0).permutation(len(UNEVEN))
    result = cpd.fit(values[:, order], 1, constraints={"w": cpd.Smooth(1e10)}, starts=1)
    found = result.factor("data", "w")[np.argsort(order)]
    np.testing.assert_allclose(found, unit(clean[0, :, :1]), rtol=5e-3)
    assert np.polyfit(UNEVEN, found[:, 0], 1, full=True)[1] < 1e-8


@pytest.mark.parametrize(
    "labels",
    [
        UNEVEN,
        1e-9 * UNEVEN + 1e-6,
        np.datetime64("2020-01-01") + UNEVEN.astype("m8[h]"),
        UNEVEN.astype(object),
        pd.to_datetime(UNEVEN, unit="h", utc=True),
    ],
    ids=["numbers", "other units", "times", "objects", "a time zone"],
)
def test_the_cost_is_an_integral_in_units_of_the_mean_spacing(labels, x64):
    added, column = cost(line(labels)[0], cpd.Smooth(1e3, 1))
    widths = np.diff(UNEVEN) / np.diff(UNEVEN).mean()
    assert added == pytest.approx(1e3 * np.sum(np.diff(column) ** 2 / widths))


@pytest.mark.parametrize(
    "labels",
    [np.linspace(700, 250, 30), UNEVEN.astype(str), np.arange(30) // 2],
    ids=["even", "words", "repeated"],
)
def test_other_labels_go_by_index(labels, x64):
    added, column = cost(line(labels)[0], cpd.Smooth(1e3))
    assert added == pytest.approx(1e3 * np.sum(np.diff(column, 2) ** 2))


@pytest.mark.parametrize("order", [None, 2])
@pytest.mark.parametrize("form", ["pairs", "both ways", "adjacency", "weighted"])
def test_differences_along_a_graph(form, order, x64):
    rng = np.random.default_rng(0)
    upper = np.triu(rng.random((30, 30)) < 0.1, 1) * (
        1 + (form == "weighted") * rng.random((30, 30))
    )
    pairs, both = np.argwhere(upper), upper + upper.T
    graph = {"pairs": pairs.tolist(), "both ways": np.argwhere(both)}.get(form)
    added, column = cost(
        line(UNEVEN)[0],
        cpd.Smooth(1e3, order, scipy.sparse.csr_array(both) if graph is None else graph),
    )
    laplacian = np.linalg.matrix_power(np.diag(both.sum(axis=0)) - both, order or 1)
    assert added == pytest.approx(1e3 * column @ laplacian @ column)


def test_a_latent_factor_follows_the_labels_of_the_data_set_that_has_no_matrix(x64):
    fine = line(UNEVEN)[0]
    coarse = fine[:, ::2].assign_coords(w=np.arange(15.0) ** 2).rename(s="t", b="c")
    options = {"couplings": {"w": cpd.Linear({"coarse": np.eye(30)[::2]})}}
    data = {"coarse": coarse, "fine": fine}
    plain, smooth = (
        cpd.Problem(data, 1, constraints={"w": c}, **options) for c in ([], cpd.Smooth(1e3, 1))
    )
    params = smooth.init(jax.random.key(0))
    column, widths = unit(params["modes"]["w"]["latent"])[:, 0], np.diff(UNEVEN) * 29 / 92
    added = smooth.loss(params) - plain.loss(params)
    assert added == pytest.approx(1e3 * np.sum(np.diff(column) ** 2 / widths))
