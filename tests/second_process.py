"""One of two processes that fit together. It saves what it finds, and the second then dies."""

import os
import pickle
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import jax
import numpy as np
import xarray as xr
from synthetic import dense, many_sites, noisy, normal

import jaxcpd as cpd
from jaxcpd.distributed.data_sets import OverDataSets
from jaxcpd.distributed.processes import ProcessExecutor


def unlike():
    """A tensor, and a matrix of fewer components that lacks two samples and has them reversed."""
    rng = np.random.default_rng(0)
    s, i, j, k = (rng.random((length, 3)) for length in (14, 20, 16, 9))
    names = [f"sample {n}" for n in range(14)]
    tensor = xr.DataArray(
        rng.normal(dense(np.ones(3), [s, i, j]), 0.01), {"s": names}, tuple("sij")
    )
    matrix = xr.DataArray(rng.normal(s[:, :2] @ k[:, :2].T, 0.01), {"s": names}, ("s", "k"))
    return {"tensor": tensor, "matrix": matrix[:1:-1]}


def thin():
    """Samples that only the tensor has, with two entries each, so that the fit is shrunk."""
    data = unlike()
    data["tensor"][:2, 1:] = data["tensor"][:2, :, 2:] = np.nan
    return data


def partly_shared():
    """Two complex tensors of rank 2, with one component in common."""
    rng = np.random.default_rng(0)
    s, *private = (normal(rng, shape, True) for shape in [(30, 3), *[(12, 2)] * 4])
    return {
        "a": cpd.Data(noisy(rng, [s[:, [0, 1]], *private[:2]], 20)[0], tuple("sij")),
        "b": cpd.Data(noisy(rng, [s[:, [2, 1]], *private[2:]], 20)[0], tuple("skl")),
    }


def confined():
    """The first process has two data sets of its own patients, in two orders. Only g is shared."""
    rng = np.random.default_rng(0)
    p, g, i, j, k, m = (normal(rng, (length, 2)) for length in (21, 17, 12, 5, 11, 13))
    patients = {"p": [f"patient {n}" for n in range(21)]}
    return {
        "scans": xr.DataArray(noisy(rng, [p, g, i], 20)[0], patients, tuple("pgi")),
        "blood": xr.DataArray(noisy(rng, [p, j], 20)[0], patients, tuple("pj"))[:1:-1],
        "other": xr.DataArray(noisy(rng, [g, k, m], 20)[0], dims=tuple("gkm")),
    }


def cases():
    """For each fit: all the data, the names that the first process has, and the options."""
    five, first = many_sites(5)[0], ["site0", "site1", "site2"]
    by_consensus = cpd.ALS("average", consensus=cpd.Consensus())
    return {
        "default": (five, first, {"rank": 2}),
        "consensus": (
            five,
            first,
            {
                "rank": 2,
                "starts": 1,
                "solver": by_consensus,
                "compression": cpd.Joint(refine=False),
            },
        ),
        "unlike": (
            unlike(),
            ["tensor"],
            {"rank": {"tensor": 3, "matrix": 2}, "constraints": cpd.NonNegative(), "starts": 3},
        ),
        "thin": (thin(), ["tensor"], {"rank": {"tensor": 3, "matrix": 2}, "starts": 2}),
        "confined": (confined(), ["scans", "blood"], {"rank": 2, "starts": 2}),
        "complex": (
            partly_shared(),
            ["a"],
            {"rank": 2, "starts": 4, "couplings": {"s": cpd.Partial(1)}},
        ),
    }


def main(address, number, folder):
    from jax._src.lib import _jax

    # Left to itself, gloo listens wherever this machine's name resolves.
    _jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_platforms", "cpu")
    jax.distributed.initialize(
        address,
        num_processes=2,
        process_id=number,
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
        initialization_timeout=120,
        heartbeat_timeout_seconds=20,
    )
    mesh, found, sent, states = jax.sharding.Mesh(jax.devices(), ("device",)), {}, [], []
    add, run = ProcessExecutor._sum, OverDataSets.run
    ProcessExecutor._sum = lambda self, vector: add(self, sent.append(vector) or vector)
    OverDataSets.run = lambda *a: states.append(run(*a)) or states[-1]
    warnings.simplefilter("error", RuntimeWarning)

    def attempt(label, data, **options):
        try:
            found[label] = cpd.fit(data, mesh=mesh, **options)
        except Exception as error:
            found[label] = error
        found[label, "sent"] = sent.copy()
        found[label, "held"] = jax.tree.leaves(states[-1:])
        sent.clear()

    for label, (data, first, options) in cases().items():
        attempt(label, {n: d for n, d in data.items() if (n in first) == (number == 0)}, **options)
    data, first, _ = cases()["default"]
    own = {n: d for n, d in data.items() if (n in first) == (number == 0)}
    attempt("same names", data, rank=2)
    attempt("other seeds", own, rank=2, seed=number)
    attempt("noisy", own, rank=2, couplings={"s": cpd.Noisy(0.1)})
    blank = {"blank": cpd.Data(np.zeros((15, 3)), ("s", "x"))}
    attempt("bad data", own | (blank if number else {}), rank=2)
    (folder / f"{number}.pickle").write_bytes(pickle.dumps(found))

    def die_in_the_fit(*arguments):
        if number:
            (folder / "died").write_text(str(time.time()))
            os._exit(9)
        return run(*arguments)

    OverDataSets.run = die_in_the_fit
    cpd.fit(own, 2, mesh=mesh)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
