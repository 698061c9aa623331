"""Time fits on a machine with a GPU: without it, by default, and with all work put on it.

Each cell is a new process, forked after the imports and before JAX has started a backend.
"""

import argparse
import multiprocessing
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import benchmark
import jax

import jaxcpd as cpd
from jaxcpd.linalg.node import changed

MODES = "CPU only", "default", "default, data on the GPU", "all on the GPU"


def cases(folder: Path) -> Iterator[tuple[str, dict[str, cpd.Data], int, dict[str, Any]]]:
    for case in benchmark.real(folder):
        if case.label.startswith(("Amino acids, rank", "Serology")):
            yield case.label, case.data, case.rank, case.options
    for label, length, rank, options in (
        ("", 400, 10, {}),
        (", `Noisy`", 50, 3, {"couplings": {"shared": cpd.Noisy(0.05)}}),
        (", 1,024 random starts", 50, 10, {"starts": 1024, "init": "random"}),
        ("", 100, 50, {}),
        ("", 200, 150, {}),
        (", `compression=None`", 300, 10, {"compression": None}),
    ):
        data = benchmark.problem(length, rank, 0.3, 20)[0]
        yield f"Two {length}^3, rank {rank}{label}", data, rank, options


def measure(mode: str, data: dict[str, cpd.Data], rank: int, options: dict[str, Any]) -> None:
    if mode == "CPU only":
        jax.config.update("jax_platforms", "cpu")
    elif mode != "default":
        with jax.enable_x64(True):
            data = {n: changed(own, values=jax.device_put(own.values)) for n, own in data.items()}
        jax.block_until_ready([own.values for own in data.values()])
    with jax.default_device(jax.devices()[0] if mode == "all on the GPU" else None):
        first, _ = benchmark.timed(lambda: cpd.fit(data, rank, **options))
        warm, _ = benchmark.timed(lambda: cpd.fit(data, rank, **options), 3 if first < 1 else 1)
    print(f" {first:.2f} / {warm:.2f} s |", end="", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    about = "the folder of nway/ and serology/; absent sets are skipped"
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help=about)
    warnings.simplefilter("ignore", cpd.FitWarning)
    print("| first call / warm | " + " | ".join(MODES) + " |\n" + "|---" * (1 + len(MODES)) + "|")
    for label, *case in cases(parser.parse_args().data):
        print(f"| {label} |", end="", flush=True)
        for mode in MODES:
            child = multiprocessing.get_context("fork").Process(target=measure, args=(mode, *case))
            child.start()
            child.join()
        print()


if __name__ == "__main__":
    main()
