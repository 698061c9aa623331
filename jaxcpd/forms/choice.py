"""The form that a user's data set takes."""

import numpy as np

from jaxcpd.forms.base import Form, Source
from jaxcpd.forms.dense import Dense
from jaxcpd.forms.slices import Slices
from jaxcpd.forms.sparse import SparseTensor
from jaxcpd.forms.streamed import Streamed

FORMS: tuple[type[Form], ...] = (Slices, SparseTensor, Dense, Streamed)
"""The first that suits a data set is chosen."""


def form_of(source: Source) -> Form:
    return next(form for kind in FORMS if (form := kind.of(source)) is not None)


def with_values(form: Form, source: Source, dtype: np.dtype) -> Form:
    """A form for other values, which can take the old one's place in a problem."""
    name, values = source.name, source.values
    what = f"The new values of data set {name!r}"
    if tuple(values.shape) != form.extent:
        raise ValueError(
            f"{what} have shape {tuple(values.shape)}, not {form.extent}. Build a new Problem for "
            "another shape."
        )
    if values.dtype.kind == "c" and dtype.kind != "c":
        raise TypeError(f"{what} are complex; the problem is real.")
    new = form.with_source(source) or form_of(source)
    if new.needs_full_factors and not form.needs_full_factors:
        raise ValueError(
            f"{what} have missing entries or are sparse, and the old ones were complete. Build a "
            "new Problem."
        )
    return new
