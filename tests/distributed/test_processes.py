"""Two real processes on loopback, each with its own data sets and two devices."""

import pickle
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import second_process

import jaxcpd as cpd

pytestmark = pytest.mark.newest


@pytest.fixture(scope="module")
def ends(tmp_path_factory):
    """What each process found, and how it ended. The wait for that is bounded."""
    folder = tmp_path_factory.mktemp("sites")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    processes = []
    try:
        for number in range(2):
            with (folder / f"{number}.log").open("w") as log:
                command = [sys.executable, second_process.__file__, address, str(number), folder]
                processes.append(subprocess.Popen(command, stdout=log, stderr=log))
        statuses = [processes[1].wait(200), processes[0].wait(80)][::-1]
    finally:
        for process in processes:
            process.kill()
    logs = [(folder / f"{number}.log").read_text() for number in range(2)]
    assert (folder / "died").exists(), logs
    return [
        SimpleNamespace(
            found=pickle.loads(Path(folder, f"{k}.pickle").read_bytes()), status=s, log=log
        )
        for k, (s, log) in enumerate(zip(statuses, logs))
    ]


@pytest.mark.parametrize("label", [label for label in second_process.cases() if label != "thin"])
def test_each_gets_its_part_of_the_one_process_answer(ends, label):
    data, first, options = second_process.cases()[label]
    reference = cpd.fit(data, **options)
    results = [end.found[label] for end in ends]
    assert [result.keys() for result in results] == [first, [n for n in data if n not in first]]
    for result in results:
        assert result.converged and result.loss == pytest.approx(reference.loss, rel=1e-9)
        for mode in results[1].couplings:
            np.testing.assert_array_equal(result.latent(mode), results[0].latent(mode))
        for name in result:
            assert 1 - cpd.match_score(result[name], reference[name]) < 1e-9
            np.testing.assert_allclose(result[name].weights, reference[name].weights, rtol=1e-4)
            assert result.sigma[name] == pytest.approx(reference.sigma[name])
            assert result.explained[name] == pytest.approx(reference.explained[name])
            assert name in repr(result) and f"weights.{name}" in result.to_xarray()


@pytest.mark.filterwarnings("ignore:.*rest on the prior")
def test_priors_are_learned_across_processes(ends):
    """They are held once they move the model by a tenth of a standard error."""
    data, _, options = second_process.cases()["thin"]
    reference = cpd.fit(data, **options)
    for result, name in zip((end.found["thin"] for end in ends), data):
        assert result.shrunk and result.converged and list(result.priors) == [name]
        np.testing.assert_allclose(
            result.reconstruct(name), reference.reconstruct(name), atol=0.1 * reference.sigma[name]
        )


def test_what_is_sent_is_thin_and_has_no_entry_or_private_factor(ends):
    data, _, _ = second_process.cases()["default"]
    for end in ends:
        result, sent = end.found["default"], end.found["default", "sent"]
        numbers = [vector for vector in sent if vector.dtype == float]
        assert max(map(len, numbers)) == 15 * 12  # The shared length, times the basis size plus 6.
        everything = np.abs(np.concatenate(numbers))[:, None]
        for name in result:
            private = [data[name].values[:2], *result[name].factors[1:]]
            secrets = np.abs(np.concatenate([array.ravel() for array in private]))
            assert not np.isclose(everything, secrets, rtol=1e-11, atol=0).any()


def test_a_mode_that_one_process_shares_with_itself_stays_there(ends):
    scores = ends[0].found["confined"].latent("p")
    sent = ends[0].found["confined", "sent"]
    assert not any(b"patient" in vector.tobytes() for vector in sent)
    assert not any(len(vector) % 21 == 0 for vector in sent if vector.dtype == float)
    # The other process's copy is what it drew at random, or zero, and never took part in a sum.
    held = [x for x in ends[1].found["confined", "held"] if x.shape[-2:] == scores.shape]
    copies = np.concatenate([x.reshape(-1, *scores.shape) for x in held])
    assert max(cpd.match_score((None, [copy]), (None, [scores])) for copy in copies) < 0.7


def test_a_fault_in_any_process_is_an_error_in_all(ends):
    for end in ends:
        assert "both pass a data set 'site0'" in str(end.found["same names"])
        assert "the same arguments" in str(end.found["other seeds"])
        assert "cannot run across processes" in str(end.found["noisy"])
    assert "Process 1 of this fit has failed" in str(ends[0].found["bad data"])
    assert "'blank' is all zero" in str(ends[1].found["bad data"])


def test_when_one_process_dies_the_other_ends_with_an_error(ends):
    assert ends[1].status == 9 and ends[0].status != 0
    assert "Another process of this fit has ended" in ends[0].log
