"""The studies under each feature. A share runs here, and `scripts/combinations` runs all."""

import os

import combinations as c
import numpy as np
import pytest
from synthetic import unit

import jaxcpd as cpd

EVERY = list(dict.fromkeys(c.alone([name]) for names in c.FEATURES.values() for name in names))
QUICK = [
    c.Case("listed", "nonnegative", "weighted", "masked"),
    c.Case("partial", "partly", "huber", "stored"),
    c.Case("linear", "ridge", "squared", "complex", "newton"),
    c.Case("exact", "free", "negbin", "dense", "default", "shrunk"),
]
CASES = EVERY + QUICK if os.environ.get("EVERY_COMBINATION") else QUICK

pytestmark = [
    pytest.mark.filterwarnings("ignore::jaxcpd.FitWarning"),
    pytest.mark.parametrize("case", CASES, ids=str),
    pytest.mark.long,
]


def arguments(case):
    study = c.build(case)
    return study, c.data_of(study), c.options_of(study)


def test_the_bootstrap_knows_how_far_the_truth_is(case):
    study, data, options = arguments(case)
    found = cpd.bootstrap(data, draws=30, **options)
    assert found.unmatched <= 3
    shares = found.result.contributions(data)
    for name, truth in study.truth.items():
        assert shares[name].sum() == pytest.approx(found.result.explained[name], abs=1e-8)
        factor, errors = (own[name].factors[2] for own in (found.result, found.standard_errors))
        cosines = factor.conj().T @ (true := unit(truth.factors[2]))
        order = abs(cosines).argmax(axis=1)
        misses = factor * np.sign(cosines[range(c.RANK), order]) - true[:, order]
        assert 0.4 < np.linalg.norm(misses) / np.linalg.norm(errors) < 2.5


def test_true_components_replicate(case):
    _, data, options = arguments(case)
    if case.constraint == "proximal":  # Its function has a pattern for all the rows.
        with pytest.raises(TypeError, match="only some of the samples"):
            cpd.split_half(data, **options)
        return
    found = cpd.split_half(data, splits=1, **options)
    assert found.match.shape[0] == 1 and found.match.min() > (
        0.6 if case.loss == "bernoulli" else 0.9
    )


def test_one_data_set_predicts_the_other(case):
    _, data, options = arguments(case)
    if case.coupling in ("independent", "subspace", "custom", "linear"):
        with pytest.raises(ValueError, match=r"cannot predict it|cannot be the samples"):
            cpd.cross_validate(data, target="a", **options)
    elif case.constraint != "proximal":
        least = 0.05 if case.loss == "bernoulli" or case.coupling in ("partial", "listed") else 0.5
        assert cpd.cross_validate(data, target="a", folds=3, **options).q2 > least
