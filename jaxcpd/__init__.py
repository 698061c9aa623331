"""Data fusion by coupled CP decomposition. These names are the whole public interface."""

from jaxcpd.analysis.diagnostics import core_consistency
from jaxcpd.analysis.uncertainty import cramer_rao
from jaxcpd.api.fit import FitWarning, fit
from jaxcpd.api.pure import als_step, solve
from jaxcpd.api.recover import recover
from jaxcpd.api.result import Result, load
from jaxcpd.compression.joint import Joint
from jaxcpd.constraints.base import Constraint
from jaxcpd.constraints.fixed import Fixed
from jaxcpd.constraints.nonnegative import NonNegative
from jaxcpd.constraints.orthogonal import Orthogonal
from jaxcpd.constraints.proximal import Proximal
from jaxcpd.constraints.ridge import Ridge
from jaxcpd.constraints.simplex import Simplex
from jaxcpd.constraints.smooth import Smooth
from jaxcpd.constraints.sparse import Sparse
from jaxcpd.constraints.unimodal import Unimodal
from jaxcpd.couplings.base import Coupling
from jaxcpd.couplings.checker import check_coupling
from jaxcpd.couplings.custom import Custom
from jaxcpd.couplings.exact import Exact
from jaxcpd.couplings.fused import Fused
from jaxcpd.couplings.independent import Independent
from jaxcpd.couplings.linear import Linear
from jaxcpd.couplings.noisy import Noisy
from jaxcpd.couplings.partial import Partial
from jaxcpd.couplings.penalty import Penalty
from jaxcpd.couplings.resampling import resampling
from jaxcpd.couplings.subspace import Subspace
from jaxcpd.data.dataset import Data
from jaxcpd.data.likelihoods import Bernoulli, NegativeBinomial, Poisson
from jaxcpd.data.losses import Huber
from jaxcpd.data.preprocess import center, equal_blocks, scale
from jaxcpd.io.read import read
from jaxcpd.linalg.cp import CP
from jaxcpd.linalg.matching import match_score
from jaxcpd.problem.problem import Problem
from jaxcpd.sensing.sketch import Sketch, sketch
from jaxcpd.sensing.theory import identifiability
from jaxcpd.solvers.als import ALS
from jaxcpd.solvers.consensus import Consensus
from jaxcpd.solvers.driver import Status
from jaxcpd.solvers.gauss_newton import GaussNewton
from jaxcpd.solvers.lbfgs import LBFGS
from jaxcpd.solvers.optax import Optax
from jaxcpd.studies.bootstrap import bootstrap
from jaxcpd.studies.count import count_shared
from jaxcpd.studies.folds import cross_validate
from jaxcpd.studies.halves import split_half
from jaxcpd.studies.rank import select_rank
from jaxcpd.studies.shared import find_shared

__all__ = [
    "ALS",
    "CP",
    "LBFGS",
    "Bernoulli",
    "Consensus",
    "Constraint",
    "Coupling",
    "Custom",
    "Data",
    "Exact",
    "FitWarning",
    "Fixed",
    "Fused",
    "GaussNewton",
    "Huber",
    "Independent",
    "Joint",
    "Linear",
    "NegativeBinomial",
    "Noisy",
    "NonNegative",
    "Optax",
    "Orthogonal",
    "Partial",
    "Penalty",
    "Poisson",
    "Problem",
    "Proximal",
    "Result",
    "Ridge",
    "Simplex",
    "Sketch",
    "Smooth",
    "Sparse",
    "Status",
    "Subspace",
    "Unimodal",
    "als_step",
    "bootstrap",
    "center",
    "check_coupling",
    "core_consistency",
    "count_shared",
    "cramer_rao",
    "cross_validate",
    "equal_blocks",
    "find_shared",
    "fit",
    "identifiability",
    "load",
    "match_score",
    "read",
    "recover",
    "resampling",
    "scale",
    "select_rank",
    "sketch",
    "solve",
    "split_half",
]
