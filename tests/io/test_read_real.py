"""Files of real measurements, against what SciPy, pandas and xarray find in them."""

import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr
from numpy.testing import assert_array_equal
from synthetic import real_file

import jaxcpd as cpd


@pytest.mark.parametrize(("name", "variable"), [("claus", "X"), ("claus", "y"), ("brod", None)])
def test_matlab_arrays(name, variable):
    path = real_file(f"nway/{name}.mat")
    expected = scipy.io.loadmat(path, mat_dtype=True)[variable or "X"]
    assert_array_equal(cpd.read(path, variable), expected, strict=True)


def test_pls_data_sets():
    path = real_file("nway/dorrit.mat")
    fields = scipy.io.loadmat(path, mat_dtype=True)["EEM"][0, 0]
    selection = [indices.ravel().astype(int) - 1 for indices in fields["includ"][:, 0]]
    eem, known = cpd.read(path, "EEM"), cpd.read(path, "Y")
    assert dict(eem.sizes) == {"Sample": 23, "Emission": 432, "Excitation": 18}
    assert_array_equal(eem, fields["data"][np.ix_(*selection)])
    assert_array_equal(eem["Excitation"], np.arange(230, 320, 5))
    assert_array_equal(eem["Sample"], known["Sample"][selection[0]])
    assert known["Concentration"].values[1] == "Tryptophan"
    assert_array_equal(cpd.read(path, "EEM", selection=False), fields["data"])


@pytest.mark.parametrize("name", ["function", "glycan-gp120", "luminex-igg", "luminex"])
def test_serology_tables(name):
    path = real_file(f"serology/data-{name}.csv")
    expected = pd.read_csv(path, index_col=0).rename_axis(columns="mode1")
    xr.testing.assert_allclose(cpd.read(path), xr.DataArray(expected), rtol=1e-12)


def test_a_table_of_classes_is_text_and_has_nothing_to_fit():
    path = real_file("serology/meta-subjects.csv")
    classes, expected = cpd.read(path), pd.read_csv(path, index_col="subject")
    assert classes.values.tolist() == expected.values.tolist()
    assert classes["subject"].values.tolist() == expected.index.tolist()
    with pytest.raises(TypeError, match="must hold numbers"):
        cpd.fit(classes, 1)


def test_netcdf_files():
    with xr.open_dataset(real_file("serology/prepared.nc")) as expected:
        xr.testing.assert_equal(cpd.read(real_file("serology/prepared.nc")), expected)
    assert float(cpd.read(real_file("cytokines/tensor.nc")).sum()) == pytest.approx(2928.937)


def test_the_long_table_of_cytokines():
    path, modes = real_file("cytokines/long.csv"), ["Stimulant", "Inhibitor", "Donor", "Cytokine"]
    found = cpd.read(path)
    table = pd.read_csv(path, index_col=modes)
    xr.testing.assert_allclose(found, table["Log MFI"].to_xarray(), rtol=1e-12)
    assert float(found.sum()) == pytest.approx(9008.853)
    xr.testing.assert_equal(cpd.read(path, modes=modes[::-1]), found.T)
