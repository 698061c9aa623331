"""The form that a user's data set takes."""

import numpy as np

from jaxcpd.data.losses import Loss
from jaxcpd.data.stored import Values
from jaxcpd.forms.base import Form
from jaxcpd.forms.dense import Dense
from jaxcpd.forms.masked import Masked
from jaxcpd.forms.robust import Robust
from jaxcpd.forms.sparse import SparseTensor

FORMS: tuple[type[Form], ...] = (SparseTensor, Robust, Dense, Masked)
"""The first that suits a data set is chosen."""


def form_of(name: str, values: Values, loss: Loss | None, rank: int) -> Form:
    offers = (kind.of(name, values, loss, rank) for kind in FORMS)
    return next(form for form in offers if form is not None)


def with_values(form: Form, name: str, values: Values, rank: int, dtype: np.dtype) -> Form:
    """A form for other values, which can take the old one's place in a problem."""
    what = f"The new values of data set {name!r}"
    if tuple(values.shape) != form.shape:
        raise ValueError(
            f"{what} have shape {tuple(values.shape)}, not {form.shape}. Build a new Problem for "
            "another shape."
        )
    if values.dtype.kind == "c" and dtype.kind != "c":
        raise TypeError(f"{what} are complex; the problem is real.")
    new = form.with_values(values) or form_of(name, values, None, rank)
    if new.needs_full_factors and not form.needs_full_factors:
        raise ValueError(
            f"{what} have missing entries or are sparse, and the old ones were complete. Build a "
            "new Problem."
        )
    return new
