"""From flags to the studies that check a fit."""

import warnings
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import jaxcpd as cpd
from jaxcpd.cli.inputs import Inputs
from jaxcpd.cli.words import UsageError
from jaxcpd.studies.base import Study


def sampling(options: Namespace, inputs: Inputs) -> dict[str, Any]:
    """The arguments that say what the samples are."""
    given = {key: getattr(options, key) for key in ("groups", "strata")}
    return {"mode": options.samples} | {k: own and inputs.column(own) for k, own in given.items()}


def check_used(options: Namespace) -> None:
    studies = options.split_half, options.bootstrap, options.cross_validate
    if (options.samples or options.groups or options.strata) and studies == (None,) * 3:
        raise UsageError(
            "--samples, --groups and --strata need --split-half, --bootstrap or --cross-validate."
        )
    if options.folds is not None and options.cross_validate is None:
        raise UsageError("--folds needs --cross-validate.")
    if options.find_shared and (options.lists or len(options.rank) != 1 or "=" in options.rank[0]):
        raise UsageError("--find-shared takes one rank for all data sets, as in --rank 5.")


def studies(options: Namespace, data: Any, rank: Any, settings: dict[str, Any]) -> Iterator[Study]:
    """The summary of the fit shows its notes, so they are not warnings as well."""
    folds = {} if options.folds is None else {"folds": options.folds}
    for study, arguments, key in (
        (cpd.split_half, {"splits": options.split_half}, "splits"),
        (cpd.bootstrap, {"draws": options.bootstrap}, "draws"),
        (cpd.cross_validate, {"target": options.cross_validate} | folds, "target"),
    ):
        if arguments[key] is not None:
            with warnings.catch_warnings(action="ignore", category=cpd.FitWarning):
                found = study(data, rank, **arguments, **settings)
            yield found
