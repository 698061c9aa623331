"""What goes to an accelerator. JAX's first CPU device plays one, and the second plays the host."""

import jax
import numpy as np
import pytest
from synthetic import assert_same_factors, pair, with_values

import jaxcpd as cpd
from jaxcpd import defaults
from jaxcpd.data import blocks, checks
from jaxcpd.data.threads import parallel_map, worker_threads
from jaxcpd.forms import cross
from jaxcpd.forms.hosvd import sample_fibres
from jaxcpd.linalg import devices
from jaxcpd.multistart import placement

COMPILED = {"solver": cpd.ALS(), "starts": 2}


@pytest.fixture
def machine(monkeypatch):
    """The accelerator and the host."""
    accelerator, host = jax.devices("cpu")[:2]
    monkeypatch.setattr(
        jax, "local_devices", lambda backend=None: [host if backend else accelerator]
    )
    for module in (devices, placement, blocks):
        monkeypatch.setattr(module, "is_accelerator", lambda device: device == accelerator)
    return accelerator, host


@pytest.fixture
def chunks(monkeypatch):
    """The device and the steps allowed, for each chunk of steps. None runs on NumPy."""
    seen, run = [], placement.compiled_lightly

    def spy(*arguments):
        states = run(*arguments)
        seen.append((*states.code.devices(), arguments[-1]))
        return states

    monkeypatch.setattr(placement, "compiled_lightly", spy)
    monkeypatch.setattr(defaults, "NUMPY_WORK", 0)
    return seen


def used(chunks, data, **options):
    chunks.clear()
    assert cpd.fit(data, 3, **COMPILED | options).converged
    return {device for device, _ in chunks}


def test_only_heavy_steps_go_to_the_accelerator(machine, chunks, monkeypatch):
    (accelerator, host), data = machine, pair()[0]
    assert used(chunks, data) == {host}
    monkeypatch.setattr(defaults, "ACCELERATOR_WORK", 0)
    assert used(chunks, data) == {accelerator}


def test_the_default_device_is_honoured_wherever_the_data_is(machine, chunks, monkeypatch):
    (accelerator, host), data = machine, pair()[0]
    data = with_values(data, a=jax.device_put(data["a"].values, accelerator))
    for device, heavy in ((accelerator, np.inf), (host, 0)):
        monkeypatch.setattr(defaults, "ACCELERATOR_WORK", heavy)
        with jax.default_device(device):
            assert used(chunks, data, compression=None) == {device}


def test_a_full_batch_on_an_accelerator_takes_many_steps_at_once(machine, chunks, monkeypatch):
    monkeypatch.setattr(cpd.Problem(data := pair()[0], 3).objective.__class__, "work", 10**9)
    assert used(chunks, data, init="random") == {machine[0]}
    assert min(steps for _, steps in chunks if steps > 1) >= defaults.SHORTEST_CHUNK


def test_steps_are_held_against_the_memory_of_their_device(machine, chunks, monkeypatch):
    (accelerator, host), data = machine, pair()[0]
    monkeypatch.setattr(defaults, "ACCELERATOR_WORK", 0)
    monkeypatch.setattr(defaults, "SURELY_FITS", 0)
    for module in (devices, checks):
        monkeypatch.setattr(module, "memory_of", {accelerator: 1000}.get)
    assert used(chunks, data) == {host}
    with jax.default_device(accelerator), pytest.raises(ValueError, match=f"{accelerator} has"):
        used(chunks, data)
    monkeypatch.setattr(checks, "physical_memory", lambda: 10**5)
    with pytest.raises(ValueError, match=r"this machine has.*compression=Joint"):
        used(chunks, data, compression=None)


def test_a_users_functions_are_kept_on_the_host_in_every_thread():
    with devices.host_by_default(), worker_threads():
        assert devices.chosen_device() is None or jax.config.jax_platforms
        found = parallel_map(lambda _: devices.default_device().platform, range(4))
        assert set(found) == {"cpu"}
    with jax.default_device(last := jax.devices("cpu")[-1]), devices.host_by_default():
        with worker_threads():
            assert set(parallel_map(lambda _: devices.default_device(), range(4))) == {last}
        assert devices.chosen_device() == last


@pytest.mark.parametrize("kind", ["complete", "gaps", "sigmas"])
def test_a_small_array_on_an_accelerator_compiles_nothing(kind, machine, x64, compilations):
    values = pair()[0]["a"].values
    values[0, 0, 0] = np.nan if kind == "gaps" else values[0, 0, 0]
    arrays = {"values": values} | ({"sigma": np.ones(values.shape)} if kind == "sigmas" else {})
    result = cpd.fit(cpd.Data(**jax.device_put(arrays, machine[0])), 3)
    assert not compilations
    assert_same_factors(result, cpd.fit(cpd.Data(**arrays), 3), 1e-9)


def test_passes_run_on_an_accelerator_for_large_arrays_or_by_choice(machine, monkeypatch):
    (accelerator, host), values = machine, jax.device_put(np.ones((4, 4)), machine[0])

    def there():
        return blocks.reduce_blocks(values, lambda b, _: [isinstance(b, jax.Array)], [()])[0]

    assert not there()
    with jax.default_device(accelerator):
        assert there()
    monkeypatch.setattr(defaults, "WORTH_DEVICE_PASSES", values.size)
    assert there()
    with jax.default_device(host):
        assert not there()


@pytest.mark.parametrize(
    "sample",
    [
        lambda values: sample_fibres(values, range(3), 50),
        lambda values: cross._fibres(
            values, (np.array([0, 1, 2, 4, 9, 10, 20]), *[np.arange(3)] * 2)
        ),
    ],
)
def test_one_program_for_each_axis_samples_every_block(
    sample, machine, monkeypatch, x64, compilations
):
    values = np.random.default_rng(0).random((42, 6, 5))
    monkeypatch.setattr(defaults, "WORTH_DEVICE_PASSES", 0)
    monkeypatch.setattr(defaults, "DEVICE_BLOCK", values.size // 14)
    found = sample(jax.device_put(values, machine[0]))
    assert 3 <= len(compilations) <= 4  # One more cuts the blocks.
    for own, expected in zip(found, sample(values), strict=True):
        np.testing.assert_array_equal(own, expected)
