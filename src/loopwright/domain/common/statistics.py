"""Means and their error bars, by Student's t."""

import math
from collections.abc import Sequence
from functools import lru_cache


def mean(values: Sequence[float]) -> float:
    if not values:
        raise ValueError("a mean needs at least one value")
    return math.fsum(values) / len(values)


def standard_error(values: Sequence[float]) -> float:
    if len(values) < 2:
        raise ValueError("a standard error needs at least two values")
    centre = mean(values)
    variance = math.fsum((value - centre) ** 2 for value in values) / (len(values) - 1)
    return math.sqrt(variance / len(values))


def t_cdf(t: float, freedom: float) -> float:
    """Return the chance of `t` or less. The degrees of freedom need not be whole."""
    if math.isnan(t) or not 0 < freedom < math.inf:
        raise ValueError("t must be a number, and its degrees of freedom finite and above 0")
    tail = _incomplete_beta(freedom / (freedom + t * t), freedom / 2, 0.5) / 2
    return 1 - tail if t > 0 else tail


@lru_cache(maxsize=1024)
def t_quantile(chance: float, freedom: float) -> float:
    """Invert `t_cdf`."""
    if not 0 < chance < 1:
        raise ValueError("a chance must be between 0 and 1")
    if chance == 0.5:
        return 0.0
    tail = min(chance, 1 - chance)
    low, high = 0.0, 1.0
    while t_cdf(-high, freedom) > tail:
        low, high = high, high * 2
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if t_cdf(-middle, freedom) > tail else (low, middle)
    return math.copysign(high, chance - 0.5)


def _incomplete_beta(x: float, a: float, b: float) -> float:
    """Sum the regularised function's power series, in which each term is a multiple of the last."""
    if x <= 0:
        return 0.0
    if x > (a + 1) / (a + b + 2):  # Beyond here, only the mirrored series has terms that always shrink.
        return 1 - _incomplete_beta(1 - x, b, a)
    total, term, n = 1.0, 1.0, 0
    while term > total * 1e-17:
        term *= x * (a + b + n) / (a + 1 + n)
        total, n = total + term, n + 1
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return total / a * math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta)
