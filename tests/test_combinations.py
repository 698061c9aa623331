"""Every pair of features. A share of the cases runs here, and `scripts/combinations` runs all."""

import itertools
import os

import combinations as c
import numpy as np
import pytest

import jaxcpd as cpd

EVERY = c.covering()
SLOW = "It does not converge, and says so."
PRIORS = "In another order of axes, the shrunk fit moves by 0.01 to 0.02 of the noise."
UNMET = {
    "custom-simplex-poisson-streamed-default": "It stalls short of the optimum, and says so.",
    "custom-unimodal-negbin-completion-default-shrunk": SLOW,
    "exact-partly-squared-dense-adam-shrunk": SLOW,
    "linear-simplex-bernoulli-masked-als-shrunk": SLOW,
    "noisy-fixed-negbin-streamed-adam": SLOW,
    "partial-partly-poisson-uncompressed-adam-shrunk": SLOW,
    "linear-nonnegative-poisson-completion-adam-shrunk": "Sigma is 8% lower in another order.",
    "subspace-ridge-poisson-uncompressed-adam": SLOW,
    "noisy-partly-huber-streamed-adam-shrunk": SLOW,
    "exact-free-negbin-uncompressed-als-shrunk": PRIORS,
    "listed-graph-poisson-stored-default-shrunk": PRIORS,
    "partial-proximal-negbin-stored-als-shrunk": PRIORS,
}
QUICK = [
    c.Case("exact", "nonnegative", "squared", "masked", "default"),
    c.Case("partial", "nonnegative", "weighted", "streamed", "default"),
    c.Case("listed", "fixed", "squared", "stored", "als"),
    c.Case("partial", "ridge", "squared", "complex", "newton"),
    c.Case("independent", "free", "squared", "completion", "default"),
    c.Case("partial", "nonnegative", "squared", "sparse", "als"),
    c.Case("exact", "free", "huber", "uncompressed", "default"),
    c.Case("linear", "partly", "huber", "masked", "default"),
    c.Case("linear", "smooth", "squared", "dense", "lbfgs"),
    c.Case("partial", "nonnegative", "huber", "streamed", "default", "shrunk"),
    c.Case("listed", "ridge", "squared", "complex", "newton", "shrunk"),
    c.Case("exact", "free", "negbin", "masked", "default"),
    c.Case("partial", "nonnegative", "bernoulli", "stored", "als"),
]
"""Each form and most other features, where there is little to compile."""

pytestmark = pytest.mark.filterwarnings("ignore::jaxcpd.FitWarning")


@pytest.mark.parametrize("pair", c.REFUSED, ids="-".join)
def test_what_cannot_be_fitted_is_refused_with_the_reason(pair):
    study = c.build(c.alone(pair))
    with pytest.raises((TypeError, ValueError), match=c.REFUSED[pair]):
        cpd.fit(c.data_of(study), **c.options_of(study))


def test_the_cases_have_every_pair_that_is_not_refused():
    kinds = itertools.combinations(c.FEATURES.values(), 2)
    every = {pair for first, second in kinds for pair in itertools.product(first, second)}
    tried = {pair for case in EVERY for pair in itertools.combinations(case, 2)}
    assert every - tried == set(c.REFUSED) and UNMET.keys() <= set(map(str, EVERY))


@pytest.mark.parametrize("case", EVERY if os.environ.get("EVERY_COMBINATION") else QUICK, ids=str)
def test_a_fit_is_the_optimum_however_the_data_is_arranged(case, request):
    if str(case) in UNMET:
        request.applymarker(pytest.mark.xfail(reason=UNMET[str(case)], strict=True))
    study = c.build(case)
    data, options = c.data_of(study), c.options_of(study)
    result = cpd.fit(data, **options)
    c.check_structure(study, result)
    assert result.loss == pytest.approx(c.loss_of(study, result), rel=1e-8)
    assert result.converged and not result.degenerate
    assert result.shrunk or case.shrink == "auto"
    if result.shrunk:  # Its priors make a loss of which it is the optimum.
        rival = cpd.fit(data, **options | {"shrink": result})
        assert rival.loss == pytest.approx(result.loss, rel=1e-6)
    else:
        assert result.loss <= cpd.fit(data, init=study.truth, **options).loss * (1 + 1e-6)

    other = cpd.fit(c.data_of(study, True), **c.options_of(study, True))
    assert other.converged and list(other.explained) == list(other.sigma) == ["b", "a"]
    for name, unit in c.units(case).items():
        # Estimated sigmas rest on random bases, which do follow the order of the axes.
        assert other.sigma[name] / unit == pytest.approx(result.sigma[name], rel=0.02)
        model = other.reconstruct(name).transpose(
            [other.modes[name].index(m) for m in c.MODES[name]]
        )
        mean, noise = result.reconstruct(name), result.sigma[name]
        noise *= np.sqrt(np.mean(mean**2)) if (case.loss, name) == ("negbin", "a") else 1
        assert np.sqrt(np.mean(abs(model / unit - mean) ** 2)) < 0.01 * noise
