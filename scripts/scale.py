"""Passes, peak memory and time of a default fit of two large tensors that are not in memory.

Each row runs in a new process. It needs 2 GB of room in the temporary folder, and a Unix system.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import zarr

import jaxcpd as cpd
from jaxcpd.data import blocks

RANK = 10
NAMES = ("a", "b")


class Generated:
    """A cube of rank 10 at 10 dB, made a row at a time. Its first factor is that of all others."""

    dtype = np.dtype(float)

    def __init__(self, length: int, name: str) -> None:
        self.shape, self.chunks, self.seed = (length,) * 3, (1, length, length), ord(name)
        shared = np.random.default_rng(0).standard_normal((length, RANK))
        own = np.random.default_rng(self.seed).standard_normal((2, length, RANK))
        self.model = cpd.CP(np.ones(RANK), [shared, *own])

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        a, b, c = self.model.factors
        slabs = [
            np.random.default_rng([self.seed, row]).standard_normal(self.shape[1:])
            + b * a[row] @ c.T
            for row in range(self.shape[0])[index[0]]
        ]
        return np.stack(slabs)[:, *index[1:]]


def opened(kind: str, length: int, name: str, folder: Path) -> Any:
    if kind == "in memory":
        return np.load(folder / f"{name}.npy")
    if kind == "memmap":
        return np.load(folder / f"{name}.npy", mmap_mode="r")
    if "HDF5" in kind:
        return h5py.File(folder / f"{name}.h5")["x"]
    if kind == "Zarr":
        return zarr.open_array(folder / f"{name}.zarr", mode="r")
    if kind == "Dask on Zarr":
        import dask.array

        return dask.array.from_zarr(folder / f"{name}.zarr")
    return Generated(length, name)


def write(kind: str, length: int, folder: Path) -> None:
    for name in NAMES:
        source, chunks = Generated(length, name), (100, 100, 100)
        if "HDF5" in kind:
            file = h5py.File(folder / f"{name}.h5", "w")
            target = file.create_dataset("x", source.shape, float, chunks=chunks)
        elif "Zarr" in kind:
            path = folder / f"{name}.zarr"
            target = zarr.create_array(path, shape=source.shape, dtype=float, chunks=chunks)
        else:
            target = np.lib.format.open_memmap(folder / f"{name}.npy", "w+", float, source.shape)
        for first in range(0, length, 100):
            slab = source[slice(first, first + 100), slice(None), slice(None)]
            if "gaps" in kind:
                slab[:, abs(np.subtract.outer(*2 * [np.arange(length)])) < length / 16] = np.nan
                slab[np.random.default_rng(first).random(slab.shape) < 0.1] = np.nan
            target[first : first + 100] = slab


def measure(kind: str, length: int, folder: Path) -> tuple[cpd.Result, float, float, float]:
    """The result, the passes over each tensor, the peak resident memory in MB, and the seconds."""
    passes, added = [], blocks.added  # Each pass ends by adding up its blocks' parts.
    blocks.added = lambda *parts: passes.append(1) or added(*parts)
    names = NAMES[:1] if "gaps" in kind else NAMES
    data = {n: cpd.Data(opened(kind, length, n, folder), ("s", n + "1", n + "2")) for n in names}
    began = time.perf_counter()
    result = cpd.fit(data, RANK)
    seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return result, len(passes) / len(names), megabytes, seconds


def apart(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> None:
    kinds = ["in memory", "memmap", "HDF5", "Zarr", "Dask on Zarr", "generated"]
    print("| two tensors | each | passes | peak memory | time | 1 - match, in memory | truth |")
    print("|---" * 7 + "|")
    others = [("generated", 1078), ("HDF5, one tensor, with gaps", 400)]
    for kind, length in [(kind, 500) for kind in kinds] + others:
        with tempfile.TemporaryDirectory() as folder:
            if kind != "generated":
                apart(write, kind, length, Path(folder))
            result, passes, peak, seconds = apart(measure, kind, length, Path(folder))
        if kind == "in memory":
            reference = result
        truth = {name: Generated(length, name).model for name in NAMES}
        gaps = [
            f"{1 - min(cpd.match_score(result[n], other[n]) for n in result.models):.0e}"
            if other
            else ""
            for other in (reference if length == 500 else None, truth)
        ]
        print(
            f"| {kind} | {8e-9 * length**3:.2g} GB | {passes:g} | {peak:,.0f} MB |",
            f"{seconds:.0f} s | " + " | ".join(gaps) + " |",
            flush=True,
        )


if __name__ == "__main__":
    main()
