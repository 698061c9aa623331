"""Reading MATLAB files of each version, and the toolboxes' objects in them."""

import struct

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

import jaxcpd as cpd

X = np.random.default_rng(0).random((3, 4, 2))


def put(group, name, value):
    """Store a value as version 7.3 does."""
    if isinstance(value, dict):
        node, kind = group.create_group(name), "struct"
        for field, inner in value.items():
            put(node, field, inner)
    elif scipy.sparse.issparse(value):
        node, kind = group.create_group(name), "double"
        node["data"], node["ir"], node["jc"] = value.data, value.indices, value.indptr
        node.attrs["MATLAB_sparse"] = value.shape[0]
    else:
        node, kind = put_array(group, name, np.asarray(value))
    node.attrs["MATLAB_class"] = np.bytes_(kind)
    return node


def put_array(group, name, value):
    kind = "double"
    if not value.size:
        node = group.create_dataset(name, data=[0, 0])
        node.attrs["MATLAB_empty"] = 1
        return node, kind
    if value.dtype.kind == "U":
        value, kind = np.array([list(map(ord, row)) for row in value.ravel()], "u2"), "char"
    elif value.dtype.kind == "O":
        refs = group.file.require_group("#refs#")
        links = [put(refs, f"{id(value)}{name}{k}", v).ref for k, v in enumerate(value.flat)]
        value, kind = np.array(links, h5py.ref_dtype).reshape(value.shape), "cell"
    elif value.dtype.kind == "c":
        value = np.rec.fromarrays([value.real, value.imag], names="real,imag")
    return group.create_dataset(name, data=np.atleast_2d(value).T, chunks=True), kind


def save(path, version, **variables):
    if version == "7.3":
        with h5py.File(path, "w", userblock_size=512) as file:
            for name, value in variables.items():
                put(file, name, value)
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    else:
        scipy.io.savemat(path, variables, format=min(version, "5"), do_compression=version == "7")
    return path


def cells(*rows):
    array = np.empty((len(rows), len(rows[0])), object)
    for i, j in np.ndindex(array.shape):
        array[i, j] = rows[i][j]
    return array


@pytest.fixture(params=["5", "7", "7.3"])
def saved(request, tmp_path):
    return lambda **variables: save(tmp_path / "x.mat", request.param, **variables)


@pytest.mark.parametrize("version", ["4", "5", "7", "7.3"])
def test_matrices_of_every_version(tmp_path, version):
    real, thin = X[:, :, 0], scipy.sparse.csc_array(np.triu(X[:, :, 0]))
    path = save(tmp_path / "x.mat", version, a=real, z=real * (1 + 2j), s=thin, note="text")
    assert_array_equal(cpd.read(path, "a"), real, strict=True)
    assert_array_equal(cpd.read(path, "z"), real * (1 + 2j), strict=True)
    assert_array_equal(cpd.read(path, "s").values, thin.toarray())
    with pytest.raises(ValueError, match=r"several arrays.*'a' \(3 x 4\)"):
        cpd.read(path)
    with pytest.raises(ValueError, match=r"called 'b'.*'z'"):
        cpd.read(path, "b")


def test_axes_of_length_one_and_fields_of_structs(saved):
    path = saved(study={"X": X[:, :1], "inner": {"axis": [[1.0, 2]]}}, batches=cells([X, X]))
    assert_array_equal(cpd.read(path), X[:, :1], strict=True)
    assert_array_equal(cpd.read(path, "study.inner.axis"), [[1.0, 2]], strict=True)
    with pytest.raises(ValueError, match=r"'batches' cannot be read as numbers.*cat\(3"):
        cpd.read(path, "batches")


def test_version_7_3_is_lazy(tmp_path):
    found = cpd.read(save(tmp_path / "x.mat", "7.3", X=X), modes=["a", "b", "c"])
    assert not found.variable._in_memory
    assert found.encoding["preferred_chunks"] == {"a": 3, "b": 4, "c": 2}
    assert_array_equal(found[1:, [3, 0], 1], X[1:, [3, 0], 1])


def test_doubles_stored_as_bytes_are_doubles(tmp_path):
    path = save(tmp_path / "x.mat", "5", X=np.full((2, 3), 200, "u1"))
    assert cpd.read(path).dtype == np.uint8
    content = bytearray(path.read_bytes())
    content[144] = 6  # The class in the array's flags: double.
    path.write_bytes(content)
    assert_array_equal(cpd.read(path), np.full((2, 3), 200.0), strict=True)


@pytest.mark.parametrize("include", ["includ", "include"])
def test_a_pls_data_set(saved, include):
    fields = {
        "data": X,
        "label": cells([["s1 ", "s2 ", "s10"], ""], [[], ""], [cells(["lo"], ["high"]), ""]),
        "axisscale": cells([[[7.0, 8, 9]], ""], [[[250.0, 255, 260, 265]], "nm"], [[[1.0, 1]], ""]),
        "title": cells(["Sample", ""], ["Emission", ""], ["", ""]),
        include: cells([[[1.0, 3]]], [[[2.0, 3, 4]]], [[[1.0, 2]]]),
    }
    path = saved(eem=fields)
    found = cpd.read(path)
    assert_array_equal(found, X[::2, 1:])
    assert {dim: found[dim].values.tolist() for dim in found.dims} == {
        "Sample": ["s1", "s10"],
        "Emission": [255, 260, 265],
        "mode2": ["lo", "high"],
    }
    assert_array_equal(cpd.read(path, selection=False), X)


def test_tensor_toolbox_objects(saved):
    path = saved(
        t={"data": X[:, :, 0], "size": [[3.0, 4, 1]]},
        s={"subs": [[1.0, 2, 1], [2, 1, 1]], "vals": [[5.0], [7]], "size": [[2.0, 2, 1]]},
        k={"lambda": [[1.0]], "u": cells([X[0]], [X[1]])},
    )
    assert_array_equal(cpd.read(path, "t"), X[:, :, :1], strict=True)
    assert_array_equal(cpd.read(path, "s").values, [[[0], [5]], [[7], [0]]])
    with pytest.raises(ValueError, match=r"'k' cannot be read as numbers.*double\(full"):
        cpd.read(path, "k")


def test_a_matlab_string_beside_the_array_is_passed_over(tmp_path):
    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + b"\0" * (-len(content) % 8)

    path = save(tmp_path / "x.mat", "5", X=X)
    flags, inner = element(6, struct.pack("<II", 17, 0)), path.read_bytes()[128:]
    names = b"".join(element(1, name) for name in (b"note", b"MCOS", b"string"))
    path.write_bytes(path.read_bytes() + element(14, flags + names + inner))
    assert_array_equal(cpd.read(path), X)
    assert_array_equal(cpd.read(path, "X"), X)


def test_truncated_files(saved):
    path = saved(X=X)
    content = path.read_bytes()
    for size in (10, 140, len(content) - 20):
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match=r"x\.mat: .*cut short"):
            cpd.read(path)


@pytest.mark.parametrize(("version", "offset"), [("4", 4), ("5", 160)])
def test_a_header_that_lies(tmp_path, version, offset):
    path = save(tmp_path / "x.mat", version, X=X[0])
    content = bytearray(path.read_bytes())
    struct.pack_into("<ii", content, offset, 30_000, 30_000)
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"30000 x 30000.*more than a file of this size"):
        cpd.read(path)
