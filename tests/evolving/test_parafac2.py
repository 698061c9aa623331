"""Fits with an evolving mode, against known factors and TensorLy."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import slices as s
import xarray as xr

import jaxcpd as cpd


def test_twenty_ragged_runs_and_a_table_give_the_true_amounts_and_spectra():
    truth = s.runs(20, 100, 40, noise=0.05)
    table = cpd.Data(s.table(truth.amounts), ("sample", "property"))
    result = cpd.fit({"gc": s.data(truth.slices), "table": table}, 3)
    assert result.converged and s.match(result, truth, "gc") > 0.999
    assert result.sigma["gc"] == pytest.approx(truth.sigma, rel=0.02)
    assert result.noise["gc"] == pytest.approx(truth.sigma, rel=0.02)
    assert (result.latent("sample") > 0).all()
    s.check_cross_products(result, "gc")
    order = abs(
        result.factor("gc", "mz").T @ (truth.spectra / np.linalg.norm(truth.spectra, axis=0))
    ).argmax(axis=1)
    for found, true in zip(result.factor("gc", "time"), truth.profiles):
        np.testing.assert_allclose(
            found, (true / np.linalg.norm(true, axis=0))[:, order], atol=0.06
        )


def with_absent_compounds(seed):
    truth, rng = s.runs(16, rank=3, seed=seed), np.random.default_rng(seed)
    amounts = truth.amounts * (rng.random(truth.amounts.shape) > 0.3) * [1, 0.4, 0.1]
    each = zip(amounts, truth.profiles)
    return [rng.normal((b * a) @ truth.spectra.T, truth.sigma) for a, b in each]


@pytest.mark.long
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "make", [lambda seed: s.runs(noise=0.3, seed=seed).slices, with_absent_compounds]
)
def test_the_loss_is_as_low_as_that_of_ten_starts_of_tensorly(make, seed):
    from tensorly.decomposition import parafac2
    from tensorly.parafac2_tensor import parafac2_to_slices

    values = make(seed)
    fits = (parafac2(values, 3, random_state=k, n_iter_max=60) for k in range(10))
    best = min(s.squared_error(values, parafac2_to_slices(own)) for own in fits)
    result = cpd.fit(s.data(values, sigma=1), 3)
    assert result.loss == pytest.approx(s.squared_error(values, s.modelled(result)), rel=1e-9)
    assert result.converged and result.loss <= best * (1 + 1e-8)
    s.check_cross_products(result)


def test_exact_data_is_fitted_exactly():
    truth = s.runs(noise=0)
    result = cpd.fit(s.data(truth.slices), 3)
    assert result.converged and s.match(result, truth) > 1 - 1e-9
    np.testing.assert_allclose(
        s.padded(result.reconstruct("data")), s.padded(truth.slices), atol=1e-6
    )


@pytest.mark.parametrize("options", [{}, {"init": "random"}, {"compression": None}], ids=str)
@pytest.mark.parametrize("apart", [1.6, 4])
def test_scores_and_peaks_of_non_negative_data_are_positive(options, apart):
    result = cpd.fit(s.data(s.runs(noise=0.1, apart=apart).slices), 3, **options)
    assert (result.factor("data", "sample") > 0).all() and (result["data"].weights > 0).all()
    assert all((own.max(axis=0) > -own.min(axis=0)).all() for own in result.factor("data", "time"))
    assert result.starts.unique
    s.check_cross_products(result)


@pytest.mark.parametrize("seed", range(3))
def test_scores_of_either_sign_are_found_and_a_table_tells_each_slice_its_sign(seed):
    truth, rng = s.runs(20, seed=seed), np.random.default_rng(seed)
    truth = truth._replace(amounts=truth.amounts * rng.choice([-1, 1], truth.amounts.shape))
    each = zip(truth.amounts, truth.profiles)
    values = [rng.normal((b * a) @ truth.spectra.T, truth.sigma) for a, b in each]
    table = cpd.Data(s.table(truth.amounts), ("sample", "property"))
    assert s.match(cpd.fit({"data": s.data(values), "table": table}, 3), truth) > 0.999


def test_a_start_that_leaves_only_noise_is_the_only_one():
    values = s.runs(50, rank=4).slices
    few, many = (cpd.fit(s.data(values), 4, starts=starts) for starts in (None, 16))
    assert len(few.starts) == 1 and few.loss == pytest.approx(many.loss, rel=1e-9)
    values[3] = values[3] + np.roll(values[3], 3, axis=0) @ np.diag(np.arange(20) % 2)
    assert len(cpd.fit(s.data(values), 4).starts) == 8


def test_every_way_to_give_the_slices_is_the_same_fit():
    values = s.runs().slices
    names, whole, mz = [f"run {k}" for k in range(12)], s.padded(values), np.arange(20) + 40
    arrays = [xr.DataArray(x, {"mz": mz}, ("time", "mz")) for x in values]
    arrays[3], arrays[5] = arrays[3].T, arrays[5][:, ::-1]
    expected = cpd.fit(s.data(values), 3)
    for given, modes in [
        (whole, s.MODES),
        (jnp.asarray(whole, "f4"), s.MODES),
        (np.ma.masked_invalid(whole), s.MODES),
        (xr.DataArray(whole, dims=s.MODES).transpose("mz", "sample", "time"), None),
        ([x.T for x in values], ("mz", "time", "sample")),
        (dict(zip(names, arrays)), None),
        ([own.assign_coords(sample=name) for name, own in zip(names, arrays)], None),
    ]:
        result = cpd.fit(s.data(given, modes), 3)
        assert result.loss == pytest.approx(expected.loss, rel=1e-4)
        np.testing.assert_allclose(
            s.padded(s.modelled(result)), s.padded(s.modelled(expected)), atol=1e-5
        )
        flipped = result.modes["data"].index("mz") < result.modes["data"].index("time")
        rebuilt = [own.T if flipped else own for own in result.reconstruct("data")]
        np.testing.assert_allclose(s.padded(rebuilt), s.padded(s.modelled(result)), atol=1e-12)
    assert list(result.labels["data", "sample"]) == names


def test_two_further_modes():
    truth, rng = s.runs(), np.random.default_rng(0)
    third = rng.random((5, 3))
    each = zip(truth.amounts, truth.profiles)
    values = [
        rng.normal(np.einsum("jr,mr,nr->jmn", b * a, truth.spectra, third), 1e-3) for a, b in each
    ]
    result = cpd.fit(s.data(values, (*s.MODES, "detector")), 3)
    assert result.converged and s.match(result, truth) > 0.9999
    errors = s.squared_error(values, result.reconstruct("data"))
    assert result.loss == pytest.approx(errors / result.sigma["data"] ** 2, rel=1e-6)


def test_samples_are_aligned_by_label_and_may_lack_a_slice():
    truth = s.runs(16)
    table = xr.DataArray(s.table(truth.amounts), {"sample": np.arange(16)}, ("sample", "property"))
    given = {k: truth.slices[k] for k in np.random.default_rng(0).permutation(16)[:13].tolist()}
    result = cpd.fit({"data": s.data(given), "table": table}, 3)
    assert s.match(result, truth) > 0.999 and result.notes == ()
    rebuilt = result.reconstruct("data")
    assert [len(own) for own in rebuilt] == [len(given.get(k, ())) for k in range(16)]
    assert all(abs(rebuilt[k] - own).max() < 6 * truth.sigma for k, own in given.items())
    s.check_cross_products(result)


def test_a_row_without_data_is_no_part_of_its_slice():
    values = s.runs().slices
    gappy = [np.insert(x, [0, 5], np.nan, axis=0) for x in values]
    result, expected = (cpd.fit(s.data(own), 3) for own in (gappy, values))
    for found, own in zip(result.factor("data", "time"), expected.factor("data", "time")):
        np.testing.assert_allclose(found, np.insert(own, [0, 5], np.nan, axis=0), atol=1e-6)


class Stored:
    def __init__(self, values, reads):
        self.values, self.reads, self.shape, self.dtype = values, reads, values.shape, values.dtype

    def __getitem__(self, index):
        self.reads.append(self.values[index].size)
        return self.values[index].copy()


@pytest.mark.parametrize("as_list", [True, False])
def test_stored_slices_are_read_one_at_a_time_and_in_few_passes(as_list):
    values, reads = s.runs(120, 200, 500).slices, []
    given = [Stored(x, reads) for x in values] if as_list else Stored(s.padded(values), reads)
    tracemalloc.start()
    result = cpd.fit(s.data(given), 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(reads) <= max(x.size for x in values) and len(reads) <= 5 * 120
    assert peak < 0.5 * sum(x.nbytes for x in values)
    assert result.loss == pytest.approx(cpd.fit(s.data(values), 3).loss, rel=1e-9)


def test_the_loss_is_pure_and_always_that_of_a_parafac2_model():
    values = s.runs(6, 24, 8).slices
    with jax.enable_x64(True):
        problem = cpd.Problem(s.data(values, sigma=0.1), 3)
        params = problem.init(jax.random.key(0))
        params = jax.tree.map(
            lambda x: x + 0.1 * np.sin(np.arange(x.size)).reshape(x.shape), params
        )
        weights, (scores, stack, spectra) = problem.models(params)["data"]
        profiles = np.asarray(stack).reshape(6, -1, 3) * 6**0.5
        np.testing.assert_allclose(
            profiles.mT @ profiles - profiles[0].T @ profiles[0], 0, atol=1e-12
        )
        models = [
            (b[: len(x)] * a * weights) @ spectra.T for a, b, x in zip(scores, profiles, values)
        ]
        loss, slope = jax.jit(jax.value_and_grad(lambda p, own: own.loss(p)))(params, problem)
        assert loss == pytest.approx(float(s.squared_error(values, models)) / 0.01)
        ends = (
            jax.tree.map(lambda x, d, h=h: x + h * d / loss, params, slope) for h in (1e-6, -1e-6)
        )
        rise = np.subtract(*map(problem.loss, ends)) / 2e-6
        assert rise == pytest.approx(float(optax.tree.norm(slope, squared=True) / loss), rel=1e-6)

        result = cpd.fit(problem)
        assert problem.loss(problem.params(result)) == pytest.approx(result.loss, rel=1e-9)
        small = problem.compress(around=result)
        assert small.loss(small.params(result)) == pytest.approx(result.loss, rel=1e-9)
        doubled = jax.jit(lambda x: problem.replace(values={"data": x}).loss(params))
        listed = problem.replace(values={"data": [2 * x for x in values]})
        assert (
            doubled(2 * s.padded(values)) == pytest.approx(4 * float(loss)) == listed.loss(params)
        )


@pytest.mark.newest
def test_solve_is_vmapped_and_differentiated():
    truth = s.runs(6, 24, 8)
    table = cpd.Data(s.table(truth.amounts, noise=0.2), ("sample", "property"), sigma=0.01)
    with jax.enable_x64(True):
        problem = cpd.Problem({"data": s.data(truth.slices, sigma=0.02), "table": table}, 3)
        result = cpd.fit(problem)

        def score(sigma):
            own = problem.replace(sigma={"table": sigma})
            params, status = cpd.solve(own, problem.params(result), cpd.ALS(tol=0))
            return own.models(params)["data"].factors[0][0, 0], status

        (value, status), slope = jax.vmap(jax.value_and_grad(score, has_aux=True))(
            jnp.array([0.0099, 0.01, 0.0101])
        )
        value, slope = np.asarray(value), np.asarray(slope)
        status = jax.tree.map(np.asarray, status)
    assert status.converged.all() and status.loss[1] == pytest.approx(result.loss, rel=1e-9)
    assert slope[1] == pytest.approx((value[2] - value[0]) / 2e-4, rel=2e-3)


def bad(change=lambda values: values, rank=3, other=None, evolving=s.EVOLVING, **options):
    values = s.runs(5).slices
    given = {"gc": cpd.Data(change(values), s.MODES, evolving=evolving)}
    return cpd.fit(given | ({"other": other} if other else {}), rank, **options)


def with_third(change):
    return lambda values: [change(x) if k == 2 else x for k, x in enumerate(values)]


def labelled(values):
    return {
        f"r{k}": xr.DataArray(x, {"mz": np.arange(20) + k // 4}, s.MODES[1:])
        for k, x in enumerate(values)
    }


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"change": with_third(lambda x: x[:, 1:])}, "Slice 2 differs from slice 0 in mode 'mz'"),
        ({"change": labelled}, "Slice 'r4' differs from slice 'r0' in mode 'mz'"),
        ({"change": with_third(lambda x: x[:2])}, "Slice 2 of data set 'gc' has data at only 2"),
        ({"change": with_third(lambda x: x[0])}, "Slice 2 must be an array of numbers"),
        ({"change": with_third(lambda x: x * np.inf)}, r"infinite entry at \(2, 0, 0\)"),
        ({"change": lambda values: [x * np.nan for x in values]}, "only missing entries"),
        ({"change": lambda values: [x * 0 for x in values]}, "is all zero"),
        ({"change": lambda values: [x * 1j for x in values]}, "needs real data"),
        ({"change": lambda values: []}, "no slices"),
        ({"evolving": None}, "slices have different shapes.*evolving="),
        ({"evolving": "time"}, "must map one mode"),
        ({"evolving": {"time": "run"}}, "names 'run', which is not a mode"),
        ({"evolving": {"time": "time"}}, "must evolve by another mode"),
        ({"couplings": {"time": cpd.Exact()}}, "Mode 'time' evolves in data set 'gc'"),
        ({"other": cpd.Data(np.ones((5, 9)), ("sample", "time"))}, "'time' evolves.*Rename it"),
        ({"constraints": {"time": cpd.Simplex()}}, "Simplex cannot act on mode 'time'"),
        ({"constraints": cpd.NonNegative(), "solver": cpd.LBFGS()}, "mode 'time' need AO-ADMM"),
        ({"shrink": True}, "No priors are learned beside the evolving mode of 'gc'"),
    ],
)
def test_bad_input_is_refused_by_the_name_of_its_slice_or_mode(arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        bad(**arguments)


@pytest.mark.parametrize(("step", "mode"), [(cpd.center, "sample"), (cpd.scale, "time")])
def test_steps_that_take_the_slices_to_be_aligned_are_refused(step, mode):
    with pytest.raises(ValueError, match="would treat its slices as aligned"):
        step(s.data(s.runs().slices), mode)


def test_sigmas_follow_their_slices_or_are_refused():
    values = {
        k: xr.DataArray(x, {"mz": np.arange(20)}, s.MODES[1:])
        for k, x in enumerate(s.runs(5).slices)
    }
    sigmas = {k: 1 + k + 0 * values[k] for k in reversed(values)}
    np.testing.assert_array_equal(s.data(values, sigma=sigmas).sigma[:, 0, 0], [1, 2, 3, 4, 5])
    for given, sigma in (
        (values | {2: values[2][:, ::-1]}, sigmas),
        (values, sigmas | {2: sigmas[2].T}),
    ):
        with pytest.raises(ValueError, match="in one order"):
            s.data(given, sigma=sigma)
    with pytest.raises(ValueError, match="cannot have its own sigma"):
        s.data([cpd.Data(x, sigma=1) for x in values.values()])


@pytest.mark.newest
def test_a_penalty_sees_every_slices_profiles():
    def early(models):
        return 3e5 * jnp.sum(models["data"].factors[1].reshape(6, -1, 3)[:, :3] ** 2)

    values = s.runs(6, 24, 8).slices
    plain, result = (
        cpd.fit(s.data(values, sigma=0.1), 3, penalties=own)
        for own in ({}, {"early": cpd.Penalty(early)})
    )
    before, after = (
        s.squared_error(values, s.modelled(own)) / 0.01
        + 5e4 * sum(np.sum(b[:3] ** 2) for b in own.factor("data", "time"))
        for own in (plain, result)
    )
    assert result.converged and result.loss == pytest.approx(after) and after < 0.99 * before
    s.check_cross_products(result)


@pytest.mark.long
def test_solve_keeps_to_constraints_on_the_profiles_but_has_no_derivative():
    with jax.enable_x64(True):
        problem = cpd.Problem(s.data(s.runs(6, 24, 8).slices), 3)
        positive = problem.replace(constraints=cpd.NonNegative())
        params, status = cpd.solve(positive, start := positive.params(cpd.fit(problem)))
        assert status.converged and positive.models(params)["data"].factors[1].min() >= 0
        assert float(status.loss) == pytest.approx(cpd.fit(positive).loss, rel=1e-6)
        with pytest.raises(ValueError, match="no implicit derivative"):
            jax.grad(lambda x: cpd.solve(positive.replace(sigma={"data": x}), start)[1].loss)(1.0)
        with pytest.raises(ValueError, match="One sweep cannot keep to them"):
            cpd.als_step(positive, start)
