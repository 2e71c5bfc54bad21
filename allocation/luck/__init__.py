"""The luck of learning: how far a bucket's mean would differ if its policy had started again.

docs/learning-buckets.md describes the method.
"""

from allocation.luck.even import against_even_split, is_even_split_for
from allocation.luck.rates import MetricTotals
from allocation.luck.replay import has_luck
from allocation.luck.variance import Milestone, Traffic, luck_of

__all__ = [
    "MetricTotals",
    "Milestone",
    "Traffic",
    "against_even_split",
    "has_luck",
    "is_even_split_for",
    "luck_of",
]
