"""Bandit policies with exact probabilities. See docs/policies.md."""

from allocation.policy import Policy, load_policy, make_policy
from allocation.spec import POLICIES, PolicyInfo, Setting, check_policy, contextual, learns
from allocation.types import Arm, Choice, Feedback, PolicyError, Seen, Slate, Visit

__all__ = [
    "POLICIES",
    "Arm",
    "Choice",
    "Feedback",
    "Policy",
    "PolicyError",
    "PolicyInfo",
    "Seen",
    "Setting",
    "Slate",
    "Visit",
    "check_policy",
    "contextual",
    "learns",
    "load_policy",
    "make_policy",
]
