"""From sums to each arm's ridge regression, with the prior's strength learnt from the data."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from allocation.base.types import Floats, Floats32, Ints
from allocation.posteriors.contextual.moments import RegressionSums

# How many well-determined coefficients the starting guess at a block's spread is worth.
GUESS_WEIGHT = 10.0


class Prior(NamedTuple):
    """The ridge prior: each column's block and share of its variance, and each block's guess."""

    block: Ints
    share: Floats
    guess: Floats


class RidgeFit(NamedTuple):
    """The coefficients and inverse roots, laid out for `compiled`, and the residual variance."""

    theta: Floats
    root: Floats32
    noise: float
    spreads: Floats


def standard(sums: RegressionSums, mean: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """The target and Gram matrix of (x − mean) / scale, where column 0 is the constant."""
    gram = sums.gram - mean[:, None] * sums.gram[:, :1]
    gram -= gram[:, :, :1] * mean
    gram /= scale[:, None] * scale
    return (sums.target - mean * sums.target[:, :1]) / scale, gram


def inverse_root(gram: Floats, ridge: Floats) -> Floats:
    """The lower triangular S with SᵀS = (gram + diag(ridge))⁻¹."""
    factor, failed = dpotrf(gram + np.diag(ridge), lower=1)
    if failed:
        # Rounding, or undoing rows that were never learnt, can leave negative evidence.
        values, vectors = np.linalg.eigh(gram)
        repaired = (vectors * values.clip(0)) @ vectors.T
        factor = np.linalg.cholesky(repaired + np.diag(ridge + 1e-10 * np.abs(values).max()))
    root: Floats = dtrtri(factor, lower=1)[0]
    return root


def fit_models(
    target: Floats,
    gram: Floats,
    reward_sq: Floats,
    start: Floats,
    ridge: Floats,
    prior: Prior,
    variance: float,
) -> RidgeFit:
    """Shrink each model towards its row of `start`; suggest the next spreads by MacKay's rule."""
    models, size = target.shape
    roots = np.array([inverse_root(own, ridge) for own in gram]).reshape(models, size, size)
    surprise = target - np.matvec(gram, start)
    change = np.vecmat(np.matvec(roots, surprise), roots)
    theta = start + change

    determined = (1 - np.einsum("mij,mij->mj", roots, roots) * ridge).clip(0).sum(axis=0)
    blocks = len(prior.guess)
    explained = np.bincount(prior.block, (change**2).sum(axis=0) / prior.share, blocks)
    spreads = (explained + GUESS_WEIGHT * prior.guess) / (
        np.bincount(prior.block, determined, blocks) + GUESS_WEIGHT
    )
    residual = reward_sq.sum() + np.vdot(theta, np.matvec(gram, theta) - 2 * target)
    freedom = max(gram[:, 0, 0].sum() - determined.sum(), 0.0)
    noise = (max(residual, 0.0) + 20 * variance) / (freedom + 20)
    noise = min(max(noise, variance / 100), variance) if math.isfinite(noise) else variance
    root = np.ascontiguousarray(roots.transpose(2, 1, 0), np.float32).reshape(size, -1)
    return RidgeFit(np.ascontiguousarray(theta.T), root, float(noise), spreads / prior.guess)
