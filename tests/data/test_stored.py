"""Data that is not in memory, and a compressed problem that is used again."""

import logging
import tracemalloc

import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster, get_worker
from stores import Counted, store
from synthetic import assert_same_factors, loss_of, pair, study, with_values, worst_match

import jaxcpd as cpd
from jaxcpd import defaults
from jaxcpd.data import stored


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(defaults, "STORED_BLOCK", 1000)
    monkeypatch.setattr(defaults, "HOST_BLOCK", 100)
    monkeypatch.setattr(defaults, "WORTH_LOADING", 0)


@pytest.mark.parametrize("kind", ["memmap", "HDF5", "Zarr", "NetCDF", "Dask", "xarray on Dask"])
def test_stored_arrays_give_the_answer_in_memory(kind, tmp_path, small_blocks, monkeypatch):
    data, _, _ = pair()
    reference, sketched = cpd.fit(data, 3), cpd.sketch(data, 8)
    kept = with_values(data, **{n: store(kind, d.values, tmp_path / n) for n, d in data.items()})
    assert kind == "memmap" or not isinstance(kept["a"].values, np.ndarray)
    monkeypatch.setattr(stored, "fits_in_memory", lambda *_: pytest.fail("It was loaded whole."))
    result = cpd.fit(kept, 3)
    assert_same_factors(result, reference)
    assert result.loss == pytest.approx(reference.loss, rel=1e-10)
    np.testing.assert_allclose(cpd.sketch(kept, 8).data["b"].values, sketched.data["b"].values)
    np.testing.assert_allclose(result.residuals(kept, "s")["a"], result.residuals(data, "s")["a"])


def test_blocks_are_whole_chunks_and_a_bar_follows_them(small_blocks, capsys):
    values = Counted(pair()[0]["a"].values, (7, 5, 6))
    cpd.sketch(values, 5, progress=True)
    assert values.passes == 1 and len(values.reads) > 4 and "%|" in capsys.readouterr().err
    for read in values.reads:
        for (start, stop), chunk, length in zip(read, values.chunks, values.shape):
            assert start % chunk == 0 and (stop % chunk == 0 or stop == length)


@pytest.mark.parametrize("snr", [-10, 10, 40, None])
def test_a_fit_takes_at_most_eight_passes_and_little_memory(snr, monkeypatch):
    monkeypatch.setattr(defaults, "STORED_BLOCK", 2**15)
    data, truth, _ = study({"a": "sij", "b": "skl"}, dict.fromkeys("sijkl", 150), 3, snr)
    counted = {name: Counted(own.values) for name, own in data.items()}
    reference = cpd.fit(data, 3)
    tracemalloc.start()
    result = cpd.fit(with_values(data, **counted), 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(own.passes for own in counted.values()) <= 8 and peak < 150**3 * 8 / 4
    assert worst_match(result, truth) > 0.998 and 1 - worst_match(result, reference.models) < 1e-9


@pytest.mark.parametrize("kind", ["HDF5", "Dask"])
def test_labels_in_another_order_cost_no_copy(kind, tmp_path, small_blocks, monkeypatch):
    data, _, _ = pair()
    reference, order = cpd.fit(data, 3), np.random.default_rng(0).permutation(20)
    shuffled = cpd.Data(store(kind, data["b"].values[order], tmp_path / "b"), data["b"].modes)
    shuffled.labels, data["a"].labels = {0: order}, {0: np.arange(20)}
    monkeypatch.setattr(stored, "fits_in_memory", lambda *_: pytest.fail("It was loaded whole."))
    assert_same_factors(cpd.fit({"a": data["a"], "b": shuffled}, 3), reference)


def test_faults_in_stored_arrays_are_found_where_they_are(small_blocks):
    values = pair()[0]["a"].values
    values[17, 11, 2] = np.inf
    with pytest.raises(ValueError, match=r"infinite entry at \(17, 11, 2\)"):
        cpd.Problem(da.from_array(values, 4), 3)
    lazy = da.ones((4, 5, 6), chunks=2)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        cpd.Problem(lazy[lazy[:, 0, 0] > 0], 1)
    masked = np.ma.masked_invalid(values)
    for gappy in (Counted(masked), da.from_array(masked, 8)):
        assert cpd.Problem(gappy, 3).objective.terms[0].form.mask.sum() == values.size - 1


def test_chunks_and_dtypes_are_found_under_other_names(tmp_path, small_blocks):
    values = pair()[0]["a"].values
    lazy = store("NetCDF", values, tmp_path / "x").rename(dim_0="time", dim_2="place")
    assert cpd.Data(lazy).values.chunks == (7, 5, 6)
    loose = Counted(values)
    loose.dtype = "float64"
    assert cpd.Problem(loose, 3).objective.terms[0].form.scale == pytest.approx(
        np.linalg.norm(values)
    )


def test_private_changes_to_a_memory_map_survive(tmp_path, small_blocks):
    np.save(tmp_path / "x.npy", np.zeros((20, 16, 15)))
    values = np.load(tmp_path / "x.npy", mmap_mode="c")
    values[:] = expected = pair()[0]["a"].values
    cpd.sketch(values, 5)
    np.testing.assert_array_equal(values, expected)


@pytest.mark.newest
@pytest.mark.filterwarnings("ignore::UserWarning:distributed")
def test_a_dask_cluster_fits_from_zarr_even_if_a_worker_is_ended(tmp_path):
    data, _, _ = pair()
    reference, log = cpd.fit(data, 3), tmp_path / "reads"

    def watched(block):
        """Only a worker can run this. Once armed, the one that makes a given read ends at once."""
        import os

        with log.open("a") as lines:
            print(get_worker().name, file=lines)
        armed = log.with_name("armed")
        if armed.exists() and len(log.read_text().split()) >= int(armed.read_text()):
            try:
                log.with_name("ended").touch(exist_ok=False)
            except FileExistsError:
                return block
            os._exit(1)
        return block

    lazy = {
        name: da.from_zarr(zarr.create_array(tmp_path / name, data=d.values, chunks=(5, 8, 9)))
        for name, d in data.items()
    }
    lazy = with_values(data, **{n: x.map_blocks(watched, meta=x._meta) for n, x in lazy.items()})
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,
            local_directory=tmp_path,
        ) as cluster,
        Client(cluster),
    ):
        assert_same_factors(cpd.fit(lazy, 3), reference)
        reads = log.read_text().split()
        assert len(set(reads)) == 2
        log.with_name("armed").write_text(str(len(reads) * 3 // 2))
        assert_same_factors(cpd.fit(lazy, 3), reference)
        assert log.with_name("ended").exists()


@pytest.fixture
def kept():
    data, _, _ = pair()
    counted = {name: Counted(own.values) for name, own in data.items()}
    problem = cpd.Problem(with_values(data, **counted), 3).compress()
    for own in counted.values():
        own.reads.clear()
    return problem, data, counted["a"]


@pytest.mark.parametrize(
    "change",
    [
        {"rank": 2},
        {"couplings": {"s": cpd.Independent()}},
        {"couplings": {"s": cpd.Partial(2)}},
        {"couplings": {"s": cpd.Linear({"b": 2 * np.eye(20)})}},
        {"rank": {"a": 3, "b": 2}},
    ],
    ids=["rank", "Independent", "Partial", "Linear", "ranks"],
)
@pytest.mark.long
def test_a_kept_problem_reads_the_data_only_to_refine(kept, change):
    problem, data, values = kept
    other = problem.replace(**change)
    rough = cpd.fit(other, compression=cpd.Joint(refine=False))
    # Factors of full size can leave the bases, and then their loss takes a pass.
    assert other.compressed and values.passes == ("Linear" in repr(change))
    assert rough.loss == pytest.approx(loss_of(rough, data, rough.sigma), rel=1e-9)
    frozen = {n: cpd.Data(d.values, d.modes, sigma=rough.sigma[n]) for n, d in data.items()}
    assert cpd.fit(other).loss == pytest.approx(cpd.fit(frozen, **{"rank": 3} | change).loss)
    assert problem.objective.rank(problem.objective.terms[0]) == 3


def test_cores_stay_exact_through_a_chain_of_changes():
    data, _, _ = study({"a": "sti", "b": "stj"}, dict.fromkeys("stij", 25), 2, snr=0)
    problem = cpd.Problem(data, 2).compress(size=4)
    for mode in "st":
        problem = problem.replace(couplings={mode: cpd.Independent()})
        look = problem.projections["a"]
        expected = np.einsum("ijk,ia,jb,kc->abc", data["a"].values, *look.bases, optimize=True)
        assert look.core.shape == (4, 4, 4)
        np.testing.assert_allclose(look.core * look.scale, expected, atol=1e-9)


def test_a_higher_rank_compresses_again(kept):
    problem, _, values = kept
    assert problem.replace(rank=4).objective.terms[0].form.shape == (8, 8, 8) and values.passes > 1
    with pytest.raises(ValueError, match="at least 1"):
        problem.replace(rank=0)


@pytest.mark.long
def test_a_rank_study_of_large_data_reads_it_only_to_compress_and_refine(monkeypatch):
    data, _, _ = pair()
    hidden = cpd.select_rank(data, range(2, 5))
    monkeypatch.setattr(defaults, "LARGE_STUDY", 0)
    counted = Counted(data["a"].values)
    cpd.Problem(with_values(data, a=counted), 4).compress()
    compressing, _ = counted.passes, counted.reads.clear()
    cpd.select_rank(with_values(data, a=counted), [4], compression=cpd.Joint(refine=False))
    once, _ = counted.passes, counted.reads.clear()
    found = cpd.select_rank(
        with_values(data, a=counted), range(2, 5), compression=cpd.Joint(refine=False)
    )
    assert found.best == hidden.best == 3 and counted.passes == once <= 3 * compressing + 1
    np.testing.assert_allclose(found.held_out[1:], hidden.held_out[1:], rtol=0.15)
    np.testing.assert_allclose(found.core_consistency[:2], hidden.core_consistency[:2], atol=1)
