"""Bad input gets an error that names the cause, before anything is compiled."""

import numpy as np
import optax
import pytest
import scipy.sparse
import xarray as xr

import jaxcpd as cpd
from jaxcpd import Data

RNG = np.random.default_rng(0)
TENSOR, MATRIX = RNG.random((8, 7, 6)), RNG.random((8, 5))
DATA = {"t": Data(TENSOR, ("s", "i", "j")), "m": Data(MATRIX, ("s", "k"))}
ZERO = cpd.Custom(lambda factors: 0 * factors["t"].sum())


def matrix(values, modes=("s", "k"), **options):
    return {"data": DATA | {"m": Data(values, modes, **options)}}


def labelled(first, second):
    tensor = xr.DataArray(TENSOR, dims=("s", "i", "j"), coords={"s": list(first)})
    return {
        "data": {
            "t": tensor,
            "m": xr.DataArray(MATRIX, dims=("s", "k"), coords={"s": list(second)}),
        }
    }


def infinite():
    values = MATRIX.copy()
    values[0, 0], values[3, 2] = np.nan, -np.inf
    return values


CASES = {
    "'m' is all zero": matrix(0 * MATRIX),
    "'m' has only missing": matrix(np.nan * MATRIX),
    "'m' is empty: mode 'k'": matrix(MATRIX[:, :0]),
    r"'m' has an infinite entry at \(3, 2\)": matrix(infinite()),
    "'m' are too large or too small": matrix(1e200 * MATRIX),
    "'m' must hold numbers": matrix(MATRIX.astype(str)),
    "'m' has shape .* two modes": matrix(MATRIX[:, 0], ("s",)),
    "'m' has shape .* 3 mode names": matrix(MATRIX, ("s", "k", "l")),
    "'m' repeats mode 's'": matrix(MATRIX, ("s", "s")),
    "'s' has length 8 in data set 't' but 7 in 'm'.*Linear.*rename": matrix(MATRIX[1:]),
    "no mode in common": matrix(MATRIX, ("x", "k")),
    "sigma of data set 'm' .* not 0": matrix(MATRIX, sigma=0),
    "sigma of data set 'm' .* not -1": matrix(MATRIX, sigma=-1),
    "sigma of data set 'm' .* not nan": matrix(MATRIX, sigma=np.nan),
    "out of all proportion": matrix(MATRIX, sigma=1e-200),
    "weight of data set 'm'": matrix(MATRIX, weight=0),
    "must hold counts": matrix(-MATRIX, loss=cpd.Poisson()),
    "loss of data set 'm' must return": matrix(MATRIX, loss=lambda x, m: (x - m)[0]),
    "label 'a' more than once": labelled("abcdefga", "abcdefgh"),
    "shares no label": labelled("abcdefgh", range(8)),
    "no data sets": {"data": {}},
    "not a list": {"data": list(DATA.values())},
    "at least 1, not 0": {"rank": 0},
    "at least 1, not -1": {"rank": -1},
    "whole number, not 2.5": {"rank": 2.5},
    "whole number, not True": {"rank": True},
    "10000000, needs about": {"rank": 10**7},
    "Give a rank": {"rank": None},
    "gives nothing for 'm'": {"rank": {"t": 2}},
    "each once": {"rank": {"t": [0, 0], "m": [0]}},
    "sees component 1": {"rank": {"t": [0, 10**12], "m": [0]}},
    "couplings names 'S'.*'s', 'i', 'j', 'k'": {"couplings": {"S": cpd.Exact()}},
    "must map a name to a Coupling": {"couplings": {"s": cpd.Exact}},
    "constraints names 'z'.*'s', 'i', 'j', 'k'": {"constraints": {"z": cpd.NonNegative()}},
    "constraints names 'i'.*'s', 'k'": {"constraints": {("m", "i"): cpd.NonNegative()}},
    "such as NonNegative": {"constraints": "nonnegative"},
    "cannot be combined": {"constraints": {"i": [cpd.Orthogonal(), cpd.NonNegative()]}},
    r"Fixed has shape \(3, 3\)": {"constraints": {"i": cpd.Fixed(np.eye(3))}},
    "Orthogonal cannot hold": {"rank": 6, "constraints": {"k": cpd.Orthogonal()}},
    "under Subspace": {"couplings": {"s": cpd.Subspace()}, "constraints": cpd.NonNegative()},
    "needs 8 rows": {"couplings": {"s": cpd.Linear({"m": np.ones((5, 8))})}},
    "H of data set 'm' in mode 's' must be finite": {
        "couplings": {"s": cpd.Linear({"m": scipy.sparse.eye(8) * np.nan})}
    },
    "index 8, but the factor of mode 's' in 't', 'm'": {
        "constraints": {"s": cpd.Smooth(1, graph=[(0, 1), (7, 8)])}
    },
    "index -1": {"constraints": {"s": cpd.Smooth(1, graph=[(0, -1)])}},
    "has 9 nodes": {"constraints": {"s": cpd.Smooth(1, graph=scipy.sparse.eye(9, k=1))}},
    "latent length": {"couplings": {"s": cpd.Linear({"m": np.ones((8, 9))})}},
    "Linear on mode 's' names 'x'": {"couplings": {"s": cpd.Linear({"x": np.eye(8)})}},
    "gives nothing for 't'": {"couplings": {"s": cpd.Noisy({"m": 0.1})}},
    "Partial shares 3": {"couplings": {"s": cpd.Partial(3)}},
    "too short to tell": {"rank": 5, "couplings": {"s": cpd.Partial()}},
    "must return one real number": {"couplings": {"s": cpd.Custom(lambda f: f["t"])}},
    "must use jax.numpy": {"couplings": {"s": cpd.Custom(lambda f: np.asarray(f["t"]).sum())}},
    "views of one tensor": {"tie_weights": True},
    "ALS cannot fit.*'s'.*LBFGS": {"couplings": {"s": ZERO}, "solver": cpd.ALS()},
    "GaussNewton cannot fit": {"couplings": {"s": ZERO}, "solver": cpd.GaussNewton()},
    "LBFGS cannot fit.*NonNegative.*ALS": {"constraints": cpd.NonNegative(), "solver": cpd.LBFGS()},
    "Optax cannot fit.*Simplex": {"constraints": cpd.Simplex(), "solver": cpd.Optax(optax.adam(1))},
    "Optax cannot fit.*NonNeg": {
        "constraints": cpd.NonNegative(),
        "solver": cpd.Optax(optax.lbfgs()),
    },
    "solver must be": {"solver": "als"},
    "compression must be": {"compression": 5},
    "starts must be at least 1": {"starts": 0},
    "fewer starts": {"starts": 10**12},
    "seed must be": {"seed": 1.5},
    "init must be": {"init": "svd"},
    "init has no model for 'm'": {"init": {"t": None}},
    "must have weights and factors of shapes": {"init": dict.fromkeys(DATA, (None, [MATRIX]))},
}


@pytest.mark.parametrize("message", CASES)
def test_fit_refuses(message, compilations):
    with pytest.raises((ValueError, TypeError), match=message):
        cpd.fit(**({"data": DATA, "rank": 2} | CASES[message]))
    assert not compilations


@pytest.mark.parametrize(
    "build",
    [
        lambda: Data(MATRIX, "sk"),
        lambda: Data(MATRIX, loss=cpd.Huber),
        lambda: Data(MATRIX, loss="huber"),
        lambda: cpd.ALS("mean"),
        lambda: cpd.ALS(tol=-1),
        lambda: cpd.LBFGS(max_steps=1.5),
        lambda: cpd.Optax(optax.adam),
        lambda: cpd.Joint(size=0),
        lambda: cpd.Noisy(-0.1),
        lambda: cpd.Partial(-1),
        lambda: cpd.Linear(np.eye(2)),
        lambda: cpd.Smooth(1, graph=[(0.5, 1)]),
        lambda: cpd.Smooth(1, graph=np.eye(3, dtype=int)),
        lambda: cpd.Smooth(1, graph=-scipy.sparse.eye(3, k=1)),
        lambda: cpd.Fixed([[np.inf, np.nan]]),
        lambda: cpd.Simplex(2),
        lambda: cpd.Ridge(np.inf),
        lambda: cpd.Custom(3),
    ],
)
def test_parts_refuse(build):
    with pytest.raises((ValueError, TypeError), match=r"must|takes"):
        build()
