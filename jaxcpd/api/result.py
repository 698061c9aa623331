"""What a fit returns."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxcpd.analysis import diagnostics, prediction, uncertainty
from jaxcpd.analysis.residuals import leverage
from jaxcpd.io.export import write_tables
from jaxcpd.io.labelled import to_xarray
from jaxcpd.io.saved_result import restored, save
from jaxcpd.linalg.cp import CP
from jaxcpd.plots import views
from jaxcpd.results.record import Record
from jaxcpd.results.summary import summary


class Result(Record):
    """Fitted models in canonical form. It holds NumPy arrays, and no data or functions.

    `result[name]` is a data set's `CP`, and `print(result)` is a summary.

    Attributes:
        loss: The sum over data sets of weight x squared error / sigma^2, plus penalties and
            priors, on the full data.
        priors: By data set, what was learned of its factors; `None` unless the fit was shrunk.
        noise: By data set, the noise level that its residual shows; `None` if entries differ.
        dispersion: The variance of the noise in units of the loss, which scales the priors. It is
            about 1 if the sigmas are noise levels, and `None` after `shrink=False`.
        slopes: By shared mode and data set, its pull on the factor and each row's observed share.
        preprocessing: By data set, each step of `center` and `scale`: its name, axis and amounts.
        explained: By data set, 1 - squared error / squared norm, over observed entries. For counts,
            classes and a loss of your own, it is the share of the deviance.
        errors: By data set, the squared error over the squared norm, whatever the loss. For counts
            it is that of their rates, and for classes that of log odds from 2 or -2.
        say: By data set that shares rows of a factor, its share of the information on them.
        fitted: By data set, the degrees of freedom that the model takes from its entries.
        discount: By data set, what its weight was multiplied by for being very wide.
        losses: By data set with a built-in loss, its "kind", its "arguments", and the
            "curvature" of a typical entry.
        sigma: By data set, the noise level used.
        parameters: By mode or label, what a custom penalty learned.
        components: By data set, which latent components its columns are.
        modes: By data set, the names of its modes.
        evolving: By data set with an evolving `mode`: that, the mode that it evolves `by`, and the
            slices' `lengths`; `each_labels` has their rows' labels.
        labels: By (data set, mode), the label of each row, where the data had labels.
        fused: By data set that has an H, its `CP` at the latent resolution, which `fuse` expands.
            Under tied weights it is there only if the tied model was unsound.
        couplings: By shared mode, a description of its coupling.
        scored: The modes in which `transform` can score new indices.
        columns: By mode and data set, which columns of the latent factor it has.
        weight: By data set, the weight of its term.
        nonnegative: The modes that were constrained so.
        obstacle: Why there are no standard errors, if that is known without the data.
        converged: Whether the solver met its tolerance, at a point where the projected gradient is
            small.
        degenerate: Whether some of its components are large and cancel each other.
        starts: What became of each start.
        history: The returned start's `loss` after each step, and its `stage`; `table` has both.
        notes: What the user should know before interpreting the model.
        settings: The solver, compression, starts and seed.
    """

    def reconstruct(self, name: str, *, original: bool = False) -> Any:
        """The modelled data set, as fitted or, with `original`, before `center` and `scale`.

        Samples that it lacks altogether are damped as in `predict`. With an evolving mode it is a
        list of slices.
        """
        return prediction.reconstruct(self, name, original)

    def standard_errors(self, data: Any) -> dict[str, CP]:
        """For each data set, the standard errors of its weights and factors, shaped like its model.

        They come from the Fisher information, with columns held at unit norm, and assume white
        noise. Where the residuals contradict a sigma, they are used instead. For a shrunk fit they
        count the priors' information too. Where the formula does not hold,
        as for a degenerate fit or an active constraint, a `ValueError` says why.
        """
        return uncertainty.standard_errors(self, data)

    def residuals(self, data: Any, mode: str, *, prepared: bool = False) -> dict[str, Any]:
        """By data set, the root mean square residual at each index of a mode, over sigma.

        A new cohort gets its scores first, as in `transform`, and keeps any labels.
        """
        return diagnostics.residuals(self, data, mode, prepared)

    def contributions(self, data: Any) -> dict[str, np.ndarray]:
        """By data set, the share of it that each of its components explains.

        They add up to `explained`. What two components have in common is split evenly, so one that
        cancels another can have a negative share. For counts, classes and a loss of your own,
        `explained` is shared out by each component's part of the model.
        """
        return diagnostics.contributions(self, data)

    def leverage(self, name: str, mode: str) -> Any:
        """How much say each index of a mode has, from 0 to 1. The values add up to the rank."""
        factor = self.factor(name, mode)
        return list(map(leverage, factor)) if isinstance(factor, list) else leverage(factor)

    def transform(self, data: Any, mode: str | None = None, *, prepared: bool = False) -> Any:
        """Scores for new samples from any of the data sets, on the scale of `latent(mode)`.

        `mode` is by default the first of those that the most data sets have. The other factors are
        held, and the scores are non-negative if the mode was. One that the data hardly sees falls
        back to its mean, or after `shrink=False` is NaN if undetermined. Labelled samples give a
        `DataArray`, whose labels are joined as in a fit.

        The data is centred and scaled by the fitted data's amounts, whether it comes raw or through
        `center` and `scale`. If you have applied those amounts yourself, say so with `prepared`.
        """
        return prediction.transform(self, data, mode, prepared)

    def predict(
        self,
        data: Any,
        name: str,
        mode: str | None = None,
        *,
        prepared: bool = False,
        original: bool = False,
        return_std: bool = False,
    ) -> Any:
        """Data set `name` for new samples, from their scores as `transform` gives them.

        A component that would have misled on the fitted samples is damped towards its mean. The
        prediction is in the units that were fitted or, with `original`, those before `center` and
        `scale`. `return_std` adds the standard deviation of a new measurement about each entry.
        """
        return prediction.predict(self, data, name, mode, prepared, original, return_std)

    def plot(
        self,
        kind: str = "factors",
        data: Any = None,
        *,
        name: str | None = None,
        mode: str | None = None,
        modes: Sequence[str] | None = None,
        components: Sequence[int] | None = None,
        classes: Any = None,
    ) -> Any:
        """A matplotlib figure.

        Args:
            kind: "factors", "scores", "contours", "weights", "contributions", "starts" or
                "residuals".
            data: Contributions and residuals need it. With it, factors get 95% bands where
                standard errors exist.
            name, components: For scores and contours, the data set and which of its components.
            mode, classes: For scores, the samples' mode, and a class or number to colour each by. A
                mapping, `Series` or `DataArray` goes by label.
            modes: For contours, the vertical and the horizontal one.
        """
        choices = {"name": name, "mode": mode, "modes": modes, "components": components}
        return views.plot(self, kind, data, classes=classes, **choices)

    def report(
        self, path: Any, data: Any = None, study: Any = None, *, classes: Any = None
    ) -> None:
        """Write the summary and all plots, with any study or list of studies, as one HTML file."""
        studies = study if isinstance(study, list | tuple) else [] if study is None else [study]
        if not all(hasattr(own, "verdict") for own in studies):
            raise TypeError("study must be one, such as split_half returns, or a list of them.")
        views.report(self, path, data, studies, classes)

    def _repr_html_(self) -> str:
        return views.compact_html(self)

    def to_xarray(self) -> Any:
        """An `xarray.Dataset` of `weights.NAME`, `factor.NAME.MODE` and `latent.MODE`, labelled.

        An axis on which data sets differ is named for its owner, as in "time (eeg)".
        """
        return to_xarray(self)

    def save(self, path: Any) -> None:
        """Write one NetCDF-4 file, which `jaxcpd.load`, xarray, MATLAB and R can read.

        A file that is already there is replaced only once the new one is complete.
        """
        save(self, path)

    def to_csv(self, folder: Any) -> list[Path]:
        """Write each variable of `to_xarray` as a labelled table, and return the files' paths.

        Text that a spreadsheet would take for a formula gets an apostrophe in front.
        """
        return write_tables(folder, to_xarray(self))

    def __repr__(self) -> str:
        return summary(self)


def load(path: Any) -> Result:
    """The result that `Result.save` wrote. Nothing in the file is unpickled or evaluated.

    A file that is damaged, is no result, or is of a newer format gives a `ValueError`.
    """
    return restored(path, Result)
