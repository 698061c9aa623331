"""How labels of different data sets are joined."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from synthetic import dense

import jaxcpd as cpd
from jaxcpd.data.gather import gather


def pair(labels):
    scores, a, b, c = (
        np.random.default_rng(n).standard_normal((n, 2)) for n in (len(labels), 6, 5, 17)
    )
    tensor = xr.DataArray(dense(np.ones(2), [scores, a, b]), {"s": labels}, ("s", "a", "b"))
    return tensor, xr.DataArray(scores @ c.T, {"s": labels}, ("s", "c"))


@pytest.mark.parametrize(
    "labels", [np.arange(20.0), np.arange(20)[::-1], pd.date_range("2024", periods=20).values]
)
def test_numbers_and_dates_stay_in_order_whichever_data_set_is_first(labels):
    tensor, matrix = pair(labels)
    result = cpd.fit({"m": matrix[::2], "t": tensor}, 2)
    np.testing.assert_array_equal(result.labels["t", "s"], labels)
    np.testing.assert_allclose(result.reconstruct("t"), tensor, atol=1e-5)


def test_single_and_double_precision_name_the_same_points():
    times = np.arange(20) * 0.1
    tensor, matrix = pair(times)
    matrix["s"] = np.arange(20, dtype="f") * np.float32(0.1)
    result = cpd.fit(data := {"m": matrix, "t": tensor}, 2)
    np.testing.assert_array_equal(result.labels["m", "s"], times)
    assert np.isfinite(result.residuals(data, "s")["m"]).all() and result.explained["m"] > 0.999


def test_a_frame_goes_by_its_index_unless_that_only_counts():
    tensor, matrix = pair([f"p{k}" for k in range(12)])
    for frame in (matrix.to_pandas()[::-1], pd.DataFrame(matrix.values)):
        assert cpd.fit({"t": tensor, "m": cpd.Data(frame, ("s", "c"))}, 2).explained["m"] > 0.999


def test_sigmas_and_offsets_go_by_their_labels():
    frame = pd.DataFrame([[1.0, 2], [3, 4]], ["a", "b"], [0.1, 0.3])
    single = xr.DataArray([2.0, 1], {"w": np.float32([0.3, 0.1])})
    for given, expected in [
        (frame.iloc[::-1, ::-1], [[1, 2], [3, 4]]),
        (frame[0.1][::-1], [[1], [3]]),
        (frame.loc["a"][::-1], [[1, 2]]),
        (single, [[1, 2]]),
    ]:
        data = cpd.Data(frame, ("s", "w"), sigma=given)
        assert gather(data)["data"].sigma.tolist() == expected
        data = cpd.Data(frame, ("s", "w"), loss=cpd.Poisson(offset=given))
        assert gather(data)["data"].loss.offset.tolist() == expected
    with pytest.raises(ValueError, match="sigma"):
        cpd.fit(cpd.Data(frame, ("s", "w"), sigma=frame[:1]), 1)
