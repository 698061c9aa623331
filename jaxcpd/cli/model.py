"""From flags to the arguments of `fit`."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jaxcpd as cpd
from jaxcpd.cli.inputs import Inputs
from jaxcpd.cli.words import (
    Kind,
    UsageError,
    built,
    by_target,
    is_number,
    kind_of,
    number,
    targeted,
    whole_numbers,
)
from jaxcpd.data.checks import known, listed
from jaxcpd.data.dataset import all_modes

_STOPPING = {"tol": float, "max_steps": int}

SOLVERS = {
    "als": Kind(cpd.ALS, _STOPPING | {"update": str}),
    "gauss-newton": Kind(cpd.GaussNewton, _STOPPING),
    "lbfgs": Kind(cpd.LBFGS, _STOPPING | {"memory": int}),
}


def ranks(options: Namespace, names: Sequence[str]) -> Any:
    counts = [(name, number(word, "--rank", int)) for name, word in map(targeted, options.rank)]
    lists = [(n, whole_numbers(word, "--components")) for n, word in map(targeted, options.lists)]
    if not lists and [name for name, _ in counts] == [None]:
        return counts[0][1]
    given = by_target(counts + lists, names, "--rank or --components", "data set")
    if absent := [name for name in names if name not in given]:
        raise UsageError(
            f"There is no rank for {listed(absent)}. Give one, as in --rank 3; `jaxcpd rank` helps "
            "to choose."
        )
    return given


def fit_options(options: Namespace, data: Mapping[str, cpd.Data], inputs: Inputs) -> dict[str, Any]:
    """All but the rank."""
    solver = None
    if options.solver:
        name, *words = options.solver
        solver = built(kind_of(name, SOLVERS, "--solver"), words, name)
    if options.tie_weights and len(data) == 1:
        raise UsageError("--tie-weights needs two or more data sets. Leave it out.")
    init, shrink = options.init, {"auto": "auto", "yes": True, "no": False}.get(options.shrink)
    if shrink is None and not Path(options.shrink).expanduser().exists():
        raise UsageError(f"--shrink takes auto, yes, no or a saved result, not {options.shrink!r}.")
    return {
        "couplings": _couplings(options.coupling, data, inputs),
        "constraints": _constraints(options.constraint, data, inputs),
        "tie_weights": options.tie_weights,
        "shrink": inputs.result(options.shrink) if shrink is None else shrink,
        "solver": solver,
        "compression": _compression(options),
        "starts": options.starts,
        "seed": options.seed,
        "init": init if init in ("auto", "random") else inputs.result(init),
    }


def _compression(options: Namespace) -> cpd.Joint | None:
    if options.compression == "none":
        if options.no_refine:
            raise UsageError("--no-refine needs cores, and --compression none has none. Drop one.")
        return None
    size = options.compression
    size = None if size == "auto" else number(size, "--compression, unless auto or none,", int)
    return cpd.Joint(size, refine=not options.no_refine)


def _couplings(
    flags: Sequence[Sequence[str]], data: Mapping[str, cpd.Data], inputs: Inputs
) -> dict[str, Any]:
    def linear(words: Sequence[str]) -> cpd.Linear:
        sigmas = [word for word in words if is_number(targeted(word)[1])]
        files = [word.partition("=") for word in words if word not in sigmas]
        if not files or not all(path for _, _, path in files):
            raise UsageError("linear takes NAME=FILE for each data set that has a matrix.")
        given = by_target([(n, path) for n, _, path in files], list(data), "linear", "data set")
        matrices = {name: inputs.matrix(path) for name, path in given.items()}
        return cpd.Linear(matrices, _sigma(sigmas) if sigmas else None)

    # Those that take words for each data set are functions of all their words.
    kinds = {
        "exact": Kind(cpd.Exact),
        "subspace": Kind(cpd.Subspace),
        "independent": Kind(cpd.Independent),
        "partial": Kind(cpd.Partial, {"shared": int}),
        "noisy": lambda words: cpd.Noisy(_sigma(words)),
        "fused": Kind(cpd.Fused, {"strength": float, "by": str}, 1),
        "linear": linear,
    }
    pairs = []
    for first, *words in flags:
        mode, name = targeted(first)
        kind = kind_of(name, kinds, "--coupling")
        pairs.append((mode, built(kind, words, name) if isinstance(kind, Kind) else kind(words)))
    modes = all_modes(own.modes for own in data.values())
    shared = [mode for mode in modes if sum(mode in own.modes for own in data.values()) > 1]
    if pairs and not shared:
        raise UsageError("--coupling needs data sets that have a mode of the same name.")
    return by_target(pairs, shared, "--coupling", "shared mode")


def _sigma(words: Sequence[str]) -> Any:
    sigmas = {name: number(word, "A coupling's sigma") for name, word in map(targeted, words)}
    if not words or len(sigmas) < len(words) or (None in sigmas and len(words) > 1):
        raise UsageError("A noisy coupling takes one sigma, or NAME=SIGMA for each data set.")
    return sigmas.get(None, sigmas)


def _constraints(
    flags: Sequence[Sequence[str]], data: Mapping[str, cpd.Data], inputs: Inputs
) -> dict[Any, list[Any]]:
    kinds = {
        "nonnegative": Kind(cpd.NonNegative),
        "unimodal": Kind(cpd.Unimodal),
        "orthogonal": Kind(cpd.Orthogonal),
        "simplex": Kind(cpd.Simplex, {"axis": int}),
        "fixed": Kind(cpd.Fixed, {"matrix": inputs.dense_matrix}, required=1),
        "sparse": Kind(cpd.Sparse, {"strength": float}, required=1),
        "smooth": Kind(
            cpd.Smooth, {"strength": float, "order": int, "graph": inputs.graph}, required=1
        ),
        "ridge": Kind(cpd.Ridge, {"strength": float}, required=1),
    }
    modes = all_modes(own.modes for own in data.values())
    pairs = {f"{name}:{mode}": (name, mode) for name, own in data.items() for mode in own.modes}
    places: dict[str, Any] = {**pairs, **{mode: mode for mode in modes}}
    constraints: dict[Any, list[Any]] = {}
    for first, *words in flags:
        place, name = targeted(first)
        constraint = built(kind_of(name, kinds, "--constraint"), words, name)
        targets = modes if place is None else [place]
        known(targets, [*modes, *pairs], "--constraint", "mode")
        for target in targets:
            constraints.setdefault(places[target], []).append(constraint)
    return constraints
