"""Time jaxcpd beside its peers, and write the tables and the plot for the docs.

jaxcpd runs its defaults, with all its starts, compression and refinement counted.
"""

import argparse
import functools
import multiprocessing
import os
import subprocess
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import linear_benchmark
import matplotlib.pyplot as plt
import numpy as np
import parafac2_benchmark
import peers
import sparse_benchmark
import tensorly.datasets

import jaxcpd as cpd

COLD = """
import numpy as np, jaxcpd as cpd
rng = np.random.default_rng(0)
shared, data = rng.standard_normal((50, 3)), {}
for name in "ab":
    clean = np.einsum("ir,jr,kr->ijk", shared, *rng.standard_normal((2, 50, 3)))
    data[name] = cpd.Data(rng.normal(clean, 0.1), ("shared", name + "1", name + "2"))
near = lambda f: 1e4 * ((f["a"] - f["b"]) ** 2).sum()
assert cpd.fit(data, 3, couplings={"shared": cpd.%s}).converged
"""


def problem(
    length: int, rank: int, cosine: float, snr: float, orders: tuple[int, ...] = (3, 3)
) -> tuple[dict[str, cpd.Data], dict[str, cpd.CP]]:
    """Data sets that share their first mode, with one cosine between all columns of a factor."""
    rng = np.random.default_rng(0)
    mix = np.linalg.cholesky(cosine + (1 - cosine) * np.eye(rank)).T
    shared, *private = (
        np.linalg.qr(rng.standard_normal((length, rank)))[0] @ mix for _ in range(1 + sum(orders))
    )
    data, truth = {}, {}
    for number, order in enumerate(orders):
        factors = [shared, *(private.pop() for _ in range(order - 1))]
        rest = factors[1] if order == 2 else (factors[1][:, None] * factors[2]).reshape(-1, rank)
        values = (shared @ rest.T).reshape((length,) * order)
        sigma = np.linalg.norm(values) / values.size**0.5 * 10 ** (-snr / 20)
        for slab in values:
            slab += rng.normal(0, sigma, slab.shape)
        modes = ("shared", *(f"{number}.{axis}" for axis in range(1, order)))
        data[f"set{number}"] = cpd.Data(values, modes)
        truth[f"set{number}"] = cpd.CP(np.ones(rank), factors)
    return data, truth


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The median time, and the last answer."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        answer = work()
        times.append(time.perf_counter() - began)
    return float(np.median(times)), answer


def ours(
    data: dict[str, cpd.Data], rank: int, repeats: int = 5, **options: Any
) -> tuple[float, float, Any]:
    """The first call's time with nothing compiled, the warm time, and the result."""
    jax.clear_caches()
    first, _ = timed(lambda: cpd.fit(data, rank, **options))
    return first, *timed(lambda: cpd.fit(data, rank, **options), repeats)


def extra_memory(data: dict[str, cpd.Data], rank: int, **options: Any) -> float:
    """The peak of NumPy's allocations in a warm fit, in MB."""
    tracemalloc.start()
    cpd.fit(data, rank, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def match(models: Any, truth: dict[str, cpd.CP]) -> float:
    return float(np.mean([cpd.match_score(models[name], truth[name]) for name in truth]))


DENSE = {
    "pyTensorlab": peers.pytensorlab,
    "GenTen": peers.genten,
    "pyttb": peers.pyttb,
    "TensorLy": peers.tensorly,
}
NONNEGATIVE = {"TensorLy": peers.tensorly_hals, "tensortools": peers.tensortools}
TEXTBOOK = {"NumPy ALS": peers.textbook}


class Case(NamedTuple):
    """Peers that cannot couple get the data sets one by one, and their times are added."""

    label: str
    data: dict[str, cpd.Data]
    rank: int
    rivals: dict[str, Any]
    options: dict[str, Any] = {}  # noqa: RUF012
    couples: bool = False


class Row(NamedTuple):
    label: str
    first: float
    warm: float
    peers: dict[str, float]


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def first_and_warm(case: Case) -> tuple[float, float, dict[str, list[np.ndarray]]]:
    warnings.simplefilter("ignore", cpd.FitWarning)
    data = case.data
    first, result = timed(lambda: cpd.fit(data, case.rank, **case.options))
    warm, _ = timed(lambda: cpd.fit(data, case.rank, **case.options), 5 if first < 2 else 1)
    return first, warm, {n: [f[0] * w, *f[1:]] for n, (w, f) in result.models.items()}


def compare(case: Case) -> Row:
    """jaxcpd takes turns with the peers, so that drift in the machine's speed affects all alike."""
    parts = [list(case.data)] if case.couples else [[name] for name in case.data]
    sets = [[(case.data[name].values, case.data[name].modes) for name in part] for part in parts]
    ours, runs = [in_new_process(first_and_warm, case) for _ in range(2)], {}
    for name, peer in case.rivals.items():
        runs[name] = [in_new_process(peers.runs, peer, own, case.rank) for own in sets]
        ours.append(in_new_process(first_and_warm, case))
    times = dict.fromkeys(runs, 0.0)
    for k, (part, own) in enumerate(zip(parts, sets)):
        error = peers.squared_error(own, [ours[0][2][name] for name in part])
        best = min(error, *(error for found in runs.values() for _, error in found[k]))
        if len(parts) == 1 and error > best * (1 + 1e-5):
            print(f"On {case.label}, jaxcpd's error is {error / best - 1:.1e} above the best.")
        for name, found in runs.items():
            if starts := case.options.get("starts"):
                times[name] += starts * np.mean([seconds for seconds, _ in found[k]])
            else:
                times[name] += peers.time_to_optimum(found[k], best)
    return Row(case.label, *np.median([own[:2] for own in ours], axis=0), times)


def synthetic() -> Iterator[Case]:
    for cosine, snr in ((0.5, 10), (0.9, 20)):
        label = f"Two 200^3, rank 10, cosine {cosine}, {snr} dB"
        yield Case(label, problem(200, 10, cosine, snr)[0], 10, DENSE)
    many = {"starts": 256, "init": "random", "solver": cpd.ALS()}
    loops = {name: DENSE[name] for name in ("GenTen", "pyttb", "TensorLy")}
    yield Case("256 random ALS starts, two 50^3, rank 3", problem(50, 3, 0, 20)[0], 3, loops, many)
    data = problem(100, 5, 0.5, 20, orders=(3, 2))[0]
    data = {name: cpd.Data(own.values, own.modes, sigma=1) for name, own in data.items()}
    label = "100^3 tensor and 100^2 matrix, rank 5"
    yield Case(label, data, 5, {"TensorLy": peers.tensorly_cmtf} | TEXTBOOK, couples=True)


def real(folder: Path) -> Iterator[Case]:
    nonnegative = {"constraints": cpd.NonNegative()}
    for label, file, variable, rank in (
        ("Amino acids", "claus", "X", 3),
        ("Dorrit", "dorrit", "EEM", 4),
    ):
        if (path := folder / f"nway/{file}.mat").exists():
            data = {"data": cpd.Data(cpd.read(path, variable).values)}
            yield Case(f"{label}, rank {rank}", data, rank, DENSE)
            yield Case(f"{label}, non-negative", data, rank, NONNEGATIVE, nonnegative)
    kinetic = tensorly.datasets.load_kinetic()
    data = {"data": cpd.Data(np.where(kinetic.missing_values_position, np.nan, kinetic.tensor))}
    rivals = {"tensortools": peers.tensortools}
    yield Case("Kinetic, with gaps, non-negative, rank 3", data, 3, rivals, nonnegative)
    for name, rank in (("milk", 2), ("serology", 6)):
        if (path := folder / name / "prepared.nc").exists():
            data = {
                key: cpd.Data(own.values / np.nansum(own.values**2) ** 0.5, own.dims, sigma=1)
                for key, own in cpd.read(path).items()
            }
            yield Case(
                f"{name.title()}, coupled, with gaps, rank {rank}",
                data,
                rank,
                TEXTBOOK,
                {"shrink": False},
                couples=True,
            )


def table(cases: Iterator[Case]) -> list[Row]:
    rows = list(map(compare, cases))
    print(
        "| work | first call | warm | peers | ratio, first call | ratio, warm |\n"
        + "|---" * 6
        + "|"
    )
    for label, first, warm, times in rows:
        ranked = sorted(times.items(), key=lambda item: item[1])
        words = ", ".join(f"{n} {t:.2g} s" if t < np.inf else f"{n} never" for n, t in ranked)
        ratios = (f"{ranked[0][1] / t:.1f}" if ranked[0][1] < np.inf else "" for t in (first, warm))
        print(f"| {label} | {first:.2g} s | {warm:.2g} s | {words} | {' | '.join(ratios)} |")
    return rows


def draw(rows: list[Row], path: Path) -> None:
    figure, axis = plt.subplots(figsize=(9, 1 + 0.5 * len(rows)), layout="constrained")
    fastest = (min(row.peers.values()) for row in rows)
    bars = {
        "jaxcpd, first call": [row.first for row in rows],
        "jaxcpd, warm": [row.warm for row in rows],
        "the fastest peer": [seconds if seconds < np.inf else np.nan for seconds in fastest],
    }
    for k, (name, seconds) in enumerate(bars.items()):
        axis.barh(np.arange(len(rows)) + 0.27 * (k - 1), seconds, 0.25, label=name, log=True)
    axis.set_yticks(range(len(rows)), [row.label for row in rows])
    axis.set_xlabel("Seconds to the best optimum")
    axis.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=3)
    figure.savefig(path, dpi=100)


def floors() -> None:
    """Two costs against what they cannot go below."""
    data, _ = problem(400, 10, 0.5, 10)
    thin = np.ones((400, 10))
    product, _ = timed(lambda: [d.values.reshape(-1, 400) @ thin for d in data.values()], 5)
    first, warm, _ = ours(data, 10, 3)
    share = 1e6 * extra_memory(data, 10) / sum(d.values.nbytes for d in data.values())
    print(
        f"Two 400^3, rank 10: first call {first:.2g} s, warm {warm:.3g} s, or {warm / product:.1f} "
        f"products with a 400 x 10 matrix; NumPy's extra memory {share:.1%} of the input."
    )
    for coupling in ("Exact()", "Noisy(0.05)", "Custom(near)"):
        turns = [[_process(code) for code in ("import jax", COLD % coupling)] for _ in range(5)]
        bare, cold = np.median(turns, axis=0)
        print(
            f"A new process, two 50^3, rank 3, {coupling}: {cold:.2g} s, or {cold / bare:.1f} "
            "times `import jax`."
        )


def _process(code: str) -> float:
    return timed(lambda: subprocess.run([sys.executable, "-c", code], check=True))[0]


def imperfect() -> None:
    """What real measurements add to a warm fit of two 150^3 tensors of rank 6, at 25 dB."""
    rng, rows = np.random.default_rng(0), np.arange(150)
    shared, shape = rng.random((150, 6)), (150,) * 3
    clean = [np.einsum("ir,jr,kr->ijk", shared, *rng.random((2, 150, 6))) for _ in range(2)]
    sigmas = [np.sqrt(np.mean(own**2)) * 10 ** (-25 / 20) for own in clean]
    a, b = (rng.normal(own, sigma) for own, sigma in zip(clean, sigmas))
    uneven = sigmas[0] * 10 ** rng.uniform(-0.5, 0.5, shape)

    def case(values: np.ndarray, fit: dict[str, Any] | None = None, **own: Any) -> Callable:
        data = {"a": cpd.Data(values, tuple("sij"), **own), "b": cpd.Data(b, tuple("skl"))}
        return functools.partial(cpd.fit, data, **{"rank": 6} | (fit or {}))

    def without(gaps: np.ndarray) -> Callable:
        return case(np.where(gaps, np.nan, a))

    spikes = 10 * a.max() * rng.random(shape) * (rng.random(shape) < 0.02)
    plain, cases = (
        case(a),
        {
            "one NaN": without(np.arange(a.size).reshape(shape) == 1000),
            "40 absent samples": without(rng.permutation(rows)[:, None, None] < 40),
            "30% missing at random": without(rng.random(shape) < 0.3),
            "a diagonal band missing": without(abs(rows[:, None] - rows) < 10),
            "a triangle missing": without(rows[:, None] < rows - 10),
            "2% spikes, with `Huber()`": case(a + spikes, loss=cpd.Huber()),
            "a sigma for each entry": case(rng.normal(clean[0], uneven), sigma=uneven),
            "counts, with `Poisson()`": case(rng.poisson(30 * clean[0]), loss=cpd.Poisson()),
            "(both) `NonNegative()`": case(a, {"constraints": cpd.NonNegative()}),
            "(both) rank 7": case(a, {"rank": 7}),
        },
    )
    print("| one of the two has | first call | warm | times the plain fit |\n" + "|---" * 4 + "|")
    plain()
    for label, fit in cases.items():
        first, turns = timed(fit)[0], [(timed(fit)[0], timed(plain)[0]) for _ in range(7)]
        warm, base = np.median(turns, axis=0)
        print(f"| {label} | {first:.2f} s | {warm:.2f} s | {warm / base:.1f} |")


def linear(folder: Path) -> None:
    if (path := folder / "brain/study.npz").exists():
        print("| EEG and fMRI | sources | first call | loss | extra memory |\n" + "|---" * 5 + "|")
        for label, nonnegative in (("Unconstrained", False), ("Non-negative", True)):
            for copies in (1, 10):
                seconds, loss, peak = in_new_process(
                    linear_benchmark.ours, path, copies, nonnegative
                )
                figures = f"{seconds:.1f} s | {loss:,.0f} | {peak:.0f} MB"
                print(f"| {label} | {5124 * copies:,} | {figures} |")
        loss, seconds = in_new_process(linear_benchmark.lbfgsb, path)
        print(f"| Non-negative, three runs of L-BFGS-B | 5,124 | {seconds:.1f} s | {loss:,.0f} | |")
    for rank in (50, 100):
        seconds, snr = in_new_process(linear_benchmark.blind_fusion, rank)
        print(f"Indian Pines, blind, rank {rank}: {snr:.2f} dB in {seconds:.0f} s.")


def parafac2() -> None:
    parafac2_benchmark.compare(in_new_process)
    print()
    parafac2_benchmark.growth()


def pure() -> None:
    """On the cores of two 50^3 tensors, warm. A gradient includes its solve."""

    def warm(function: Callable[..., Any], *arguments: Any) -> float:
        program = jax.jit(function)
        jax.block_until_ready(program(*arguments))
        return timed(lambda: jax.block_until_ready(program(*arguments)), 9)[0]

    data = problem(50, 3, 0.5, 10)[0]
    first, keys = next(iter(data)), jax.random.split(jax.random.key(0), 256)
    print("| work | time | against | ratio |\n" + "|---" * 4 + "|")
    with jax.enable_x64(True):
        for label, options in {
            "`Exact`": {},
            "`Noisy`": {"couplings": {"shared": cpd.Noisy(0.05)}},
            "`NonNegative`": {"constraints": {"0.1": cpd.NonNegative()}},
        }.items():
            small = cpd.Problem(data, 3, **options).compress()

            def error(sigma: float, key: jax.Array, small: cpd.Problem = small) -> jax.Array:
                own = small.replace(sigma={first: sigma * small.objective.terms[0].sigma})
                weights = own.models(cpd.solve(own, own.init(key), cpd.ALS())[0])[first].weights
                return jnp.sum(weights**2)

            solve, slope = (warm(f, 1.0, keys[0]) for f in (error, jax.grad(error)))
            print(f"| Gradient, {label} | {1e3 * slope:.1f} ms | one solve | {slope / solve:.1f} |")
        small = cpd.Problem(data, 3).compress()
        for count in (16, 256):
            batch = warm(jax.vmap(lambda key: cpd.solve(small, small.init(key))), keys[:count])
            fit = timed(functools.partial(cpd.fit, small, starts=count, init="random"), 5)[0]
            label = f"`vmap(solve)`, {count} starts"
            print(f"| {label} | {1e3 * batch:.0f} ms | `fit` | {batch / fit:.1f} |")


def studies(folder: Path) -> None:
    """Each study with its defaults, over a warm fit of the same data."""
    cases = [case for case in real(folder) if not case.label.startswith("Serology")]
    for length, rank, cosine in ((50, 3, 0.5), (100, 5, 0.9), (200, 10, 0.5)):
        label = f"Two {length}^3, rank {rank}, cosine {cosine}"
        cases.append(
            Case(label, problem(length, rank, cosine, 10 + 10 * (cosine > 0.5))[0], rank, {})
        )
    print("| work | warm fit | 200 draws | in fits | five splits | in fits |\n" + "|---" * 6 + "|")
    for label, data, rank, _, options, _ in cases:
        fit, draws, halves = (
            functools.partial(study, data, rank, **options)
            for study in (cpd.fit, cpd.bootstrap, cpd.split_half)
        )
        fit()
        turns = [[timed(fit, 3)[0], timed(draws)[0], timed(halves)[0]] for _ in range(3)]
        one, *others = np.median(turns, axis=0)
        cells = " | ".join(f"{seconds:.2g} s | {seconds / one:.0f}" for seconds in others)
        print(f"| {label} | {one:.2g} s | {cells} |", flush=True)


def growth() -> None:
    """From two 100^3 tensors of rank 5 with 8 starts, one thing changed at a time."""
    cases = {
        "two 100^3, rank 5, 8 starts": (100, 5, 2, 8),
        "10 times the entries": (215, 5, 2, 8),
        "rank 50": (100, 50, 2, 8),
        "5 data sets": (100, 5, 5, 8),
        "20 data sets": (100, 5, 20, 8),
        "80 starts": (100, 5, 2, 80),
    }
    print("| work | first call | warm | NumPy's extra memory | match |\n" + "|---" * 5 + "|")
    for label, (length, rank, sets, starts) in cases.items():
        data, truth = problem(length, rank, 0.3, 20, (3,) * sets)
        first, warm, result = ours(data, rank, 1, starts=starts)
        memory = extra_memory(data, rank, starts=starts)
        print(
            f"| {label} | {first:.2g} s | {warm:.2g} s | {memory:.0f} MB |",
            f"{match(result, truth):.4f} |",
        )


def compiling() -> None:
    """The first fit's time less the second's, by coupling and number of 40^3 data sets."""

    def near(factors: dict[str, jax.Array]) -> jax.Array:
        stack = jnp.stack(list(factors.values()))
        return 1e4 * jnp.sum((stack - stack.mean(axis=0)) ** 2)

    couplings: dict[str, Callable[[dict], cpd.Coupling]] = {
        "Exact": lambda data: cpd.Exact(),
        "Partial": lambda data: cpd.Partial(2),
        "Subspace": lambda data: cpd.Subspace(),
        "Linear": lambda data: cpd.Linear(dict.fromkeys(data, np.eye(40))),
        "Noisy": lambda data: cpd.Noisy(0.05),
        "Custom": lambda data: cpd.Custom(near),
    }
    print("| data sets | " + " | ".join(couplings) + " |\n" + "|---" * (1 + len(couplings)) + "|")
    for count in (2, 5, 20):
        data = problem(40, 3, 0.3, 20, (3,) * count)[0]
        runs = (ours(data, 3, 1, couplings={"shared": make(data)}) for make in couplings.values())
        print(
            f"| {count} | "
            + " | ".join(f"{max(first - warm, 0):.1f} s" for first, warm, _ in runs)
            + " |"
        )


def lengths() -> None:
    """The first fit of 40 data sets, whose private modes have one length or 40."""
    rng = np.random.default_rng(0)
    shared = rng.random((30, 3))

    def data(lengths: list[int]) -> dict[str, cpd.Data]:
        clean = (
            np.einsum("sr,ir,jr->sij", shared, rng.random((n, 3)), rng.random((12, 3)))
            for n in lengths
        )
        return {
            f"set{k}": cpd.Data(rng.normal(x, 0.02), ("s", f"i{k}", f"j{k}"))
            for k, x in enumerate(clean)
        }

    models = {
        "Exact": {},
        "NonNegative": {"constraints": cpd.NonNegative()},
        "Noisy": {"couplings": {"s": cpd.Noisy(0.05)}},
    }
    print("| 40 data sets | one length | 40 lengths |\n" + "|---" * 3 + "|")
    for label, options in models.items():
        firsts = (ours(data(own), 3, 1, **options)[0] for own in ([25] * 40, list(range(6, 46))))
        print(f"| {label} | " + " | ".join(f"{first:.1f} s" for first in firsts) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        help="real, synthetic, floors, imperfect, linear, sparse, parafac2, pure, studies, "
        "growth, compiling or lengths; by default all",
    )
    about = "the folder of nway/, milk/, serology/ and brain/; absent sets are skipped"
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help=about)
    parser.add_argument("--out", type=Path, help="a folder for benchmark.png")
    options, rows = parser.parse_args(), list[Row]()
    warnings.simplefilter("ignore", cpd.FitWarning)
    parts = {
        "real": lambda: rows.extend(table(real(options.data))),
        "synthetic": lambda: rows.extend(table(synthetic())),
        "floors": floors,
        "imperfect": imperfect,
        "linear": lambda: linear(options.data),
        "sparse": lambda: sparse_benchmark.compare(in_new_process),
        "parafac2": parafac2,
        "pure": pure,
        "studies": lambda: studies(options.data),
        "growth": growth,
        "compiling": compiling,
        "lengths": lengths,
    }
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}; {os.cpu_count()} CPU cores.")
    for name in options.parts or parts:
        print(flush=True)
        parts[name]()
    if options.out and rows:
        draw(rows, options.out / "benchmark.png")


if __name__ == "__main__":
    main()
