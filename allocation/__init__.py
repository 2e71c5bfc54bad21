"""Bandit policies with exact probabilities. See docs/policies.md."""

from allocation.base.types import Arm, Choice, Feedback, PolicyError, Seen, Slate, Visit
from allocation.policies.policy import Policy, load_policy, make_policy
from allocation.policies.spec import POLICIES, PolicyInfo, Setting, check_policy, contextual, learns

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
