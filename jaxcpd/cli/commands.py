"""What `jaxcpd fit`, `rank` and `show` do."""

import dataclasses
import re
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

import jaxcpd as cpd
from jaxcpd.api.fit import quiet_fit
from jaxcpd.cli import checks, model
from jaxcpd.cli.contents import contents
from jaxcpd.cli.inputs import Inputs, split
from jaxcpd.cli.outputs import Outputs
from jaxcpd.cli.words import UsageError, whole_numbers
from jaxcpd.data.dataset import unnamed
from jaxcpd.studies.base import Study
from jaxcpd.studies.bootstrap import Bootstrap
from jaxcpd.studies.halves import SplitHalf


def fit(options: Namespace) -> None:
    checks.check_used(options)
    data, settings, samples, outputs = _prepared(options)
    rank, studies = model.ranks(options, list(data)), list[Study]()
    if options.count_shared:
        studies.append(cpd.count_shared(data, options.count_shared, rank))
    if options.find_shared:
        studies.append(pattern := cpd.find_shared(data, rank, **settings))
        rank = dict(pattern)
    studies += checks.studies(options, data, rank, settings | samples)
    fitted = (own.result for own in studies if isinstance(own, SplitHalf | Bootstrap))
    # The summary shows the notes, so they are not warnings as well.
    result = _with_steps(next(fitted, None) or quiet_fit(data, rank, **settings), options)
    words = [str(result), *(f"{own.title}\n{own.text()}" for own in studies)]
    outputs.write(result, "\n\n".join(words), data, studies)


def rank(options: Namespace) -> None:
    ranks = whole_numbers(options.ranks, "--ranks")
    data, settings, samples, outputs = _prepared(options)
    study = cpd.select_rank(data, ranks, **settings, **samples)
    if not outputs.paths:
        print(study)
        return
    # The study's own fits stop early.
    result = _with_steps(quiet_fit(data, study.best, **settings), options)
    outputs.write(result, f"{study}\n\n{result}", data, [study])


def show(options: Namespace) -> None:
    from jaxcpd.io.saved import is_saved

    inputs = Inputs(options)
    outputs = Outputs(None, options.report, options.csv, _classes(options, inputs))
    if not (options.files and is_saved(options.files[0])):
        _show_data(inputs, outputs, options)
        return
    result = inputs.result(options.files.pop(0))
    data = inputs.data() if options.files or options.data else None
    inputs.check_targets()
    steps = _steps(options)
    if not data and (steps or _weighs(options)):
        raise UsageError("Flags for data need data. Name its files after the saved result.")
    if data and not result.preprocessing and steps != result.settings.get("prepared", ""):
        raise ValueError(
            f"The data was fitted with {result.settings.get('prepared', 'no centring or scaling')}"
            f", not {steps or 'as it is'}. Give the same flags."
        )
    outputs.check(inputs.paths)
    outputs.write(result, f"{result}\n\n{result.starts}" if options.starts else str(result), data)


def _show_data(inputs: Inputs, outputs: Outputs, options: Namespace) -> None:
    try:
        data = inputs.data()
    except ValueError as error:
        if not re.search("several .* Name one of these", str(error)) or outputs.paths:
            raise
        print(error, *getattr(error, "__notes__", ()), sep="\n")  # It lists them.
        return
    if outputs.paths or options.starts:
        raise UsageError("--report, --csv and --starts need a saved result. This is data.")
    if _weighs(options):
        raise UsageError(
            "--sigma, --weight, --loss and --equal-blocks change nothing that is shown."
        )
    inputs.check_targets()
    print(contents(data))


def _weighs(options: Namespace) -> bool:
    return bool(options.sigma or options.weight or options.loss or options.equal_blocks)


def _prepared(
    options: Namespace,
) -> tuple[dict[str, cpd.Data], dict[str, Any], dict[str, Any], Outputs]:
    """The data, the options of `fit`, those that say what the samples are, and the outputs."""
    inputs, outputs = Inputs(options), Outputs(options.out, options.report, options.csv)
    outputs.check([split(source)[0] for source in options.files + [d[1] for d in options.data]])
    data = inputs.data()
    _check_named(data)
    settings = model.fit_options(options, data, inputs) | {"progress": options.progress}
    samples, classes = checks.sampling(options, inputs), _classes(options, inputs)
    inputs.check_targets()
    outputs.check(inputs.paths)
    return data, settings, samples, outputs._replace(classes=classes)


def _classes(options: Namespace, inputs: Inputs) -> Any:
    if options.classes and not options.report:
        raise UsageError("--classes colours the scores in a report, so it needs --report.")
    return options.classes and inputs.column(options.classes)


def _check_named(data: Mapping[str, cpd.Data]) -> None:
    """Default names would couple axes only because they come at the same place."""
    bare = [n for n, own in data.items() if any(m == unnamed(k) for k, m in enumerate(own.modes))]
    if len(bare) > 1:
        raise UsageError(
            f"The modes of {bare[0]!r} and {bare[1]!r} have no names, so it is unclear which are "
            "shared. Give each as --data NAME FILE MODES."
        )


def _steps(options: Namespace) -> str:
    return " ".join(f"--{step.__name__} {mode}" for step, mode in options.steps)


def _with_steps(result: cpd.Result, options: Namespace) -> cpd.Result:
    """The file should tell that its model is not of the data as it was measured."""
    prepared = {"prepared": _steps(options)} if options.steps else {}
    return dataclasses.replace(result, settings=result.settings | prepared)
