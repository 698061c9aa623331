"""Data fusion by coupled CP decomposition. These names are the whole public interface."""

from jaxcpd.algebra.cp import CP
from jaxcpd.algebra.matching import match_score
from jaxcpd.api.count import count_shared
from jaxcpd.api.diagnostics import core_consistency
from jaxcpd.api.fit import FitWarning, fit
from jaxcpd.api.load import load
from jaxcpd.api.recover import recover
from jaxcpd.api.result import Result
from jaxcpd.api.select import select_rank
from jaxcpd.api.uncertainty import cramer_rao
from jaxcpd.compression.joint import Joint
from jaxcpd.data.dataset import Data
from jaxcpd.data.losses import Huber, Poisson
from jaxcpd.data.preprocess import center, equal_blocks, scale
from jaxcpd.files.read import read
from jaxcpd.model.constraints.base import Constraint
from jaxcpd.model.constraints.fixed import Fixed
from jaxcpd.model.constraints.nonnegative import NonNegative
from jaxcpd.model.constraints.orthogonal import Orthogonal
from jaxcpd.model.constraints.proximal import Proximal
from jaxcpd.model.constraints.ridge import Ridge
from jaxcpd.model.constraints.simplex import Simplex
from jaxcpd.model.constraints.smooth import Smooth
from jaxcpd.model.constraints.sparse import Sparse
from jaxcpd.model.constraints.unimodal import Unimodal
from jaxcpd.model.couplings.base import Coupling
from jaxcpd.model.couplings.checker import check_coupling
from jaxcpd.model.couplings.custom import Custom
from jaxcpd.model.couplings.exact import Exact
from jaxcpd.model.couplings.independent import Independent
from jaxcpd.model.couplings.linear import Linear
from jaxcpd.model.couplings.noisy import Noisy
from jaxcpd.model.couplings.partial import Partial
from jaxcpd.model.couplings.resampling import resampling
from jaxcpd.model.couplings.subspace import Subspace
from jaxcpd.model.penalty import Penalty
from jaxcpd.model.problem import Problem
from jaxcpd.sensing.sketch import Sketch, sketch
from jaxcpd.sensing.theory import identifiability
from jaxcpd.solvers.als import ALS
from jaxcpd.solvers.consensus import Consensus
from jaxcpd.solvers.gauss_newton import GaussNewton
from jaxcpd.solvers.lbfgs import LBFGS
from jaxcpd.solvers.optax import Optax
from jaxcpd.solvers.pure import als_step, solve

__all__ = [
    "ALS",
    "CP",
    "LBFGS",
    "Consensus",
    "Constraint",
    "Coupling",
    "Custom",
    "Data",
    "Exact",
    "FitWarning",
    "Fixed",
    "GaussNewton",
    "Huber",
    "Independent",
    "Joint",
    "Linear",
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
    "Subspace",
    "Unimodal",
    "als_step",
    "center",
    "check_coupling",
    "core_consistency",
    "count_shared",
    "cramer_rao",
    "equal_blocks",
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
]
