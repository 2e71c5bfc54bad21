"""The policies on offer, their settings, and the check of a bucket's policy."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec

from allocation.base.types import Arm, PolicyError
from allocation.features.schema import check_schema

MODES = ("sticky", "per_request")
PER_REQUEST = ("per_request",)
MAX_SLATE = 1000
MAX_TEXT = 100

Kind = Literal["number", "integer", "boolean", "text", "weights", "arms", "slots", "schema"]
_TYPES: dict[Kind, Any] = {
    "number": float,
    "integer": int,
    "boolean": bool,
    "text": Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_TEXT)],
    "weights": dict[str, float],
    "arms": list[str],
    "slots": list[int],
    "schema": dict[str, Any],
}


@dataclass(frozen=True)
class Setting:
    """One field of a policy's form. A default of None means off, or chosen from the data."""

    name: str
    label: str
    help: str
    kind: Kind = "number"
    default: Any = None
    minimum: float = 0
    maximum: float = 1e12
    modes: tuple[str, ...] = MODES
    choices: tuple[str, ...] = ()


@dataclass(frozen=True)
class PolicyInfo:
    """A policy on offer. `factory` is `module:class`, imported when first used.

    One that `learns` takes feedback as it comes, and can start from another of its `family`.
    `online_only` is why the lab cannot replay or simulate it.
    """

    label: str
    description: str
    factory: str
    settings: tuple[Setting, ...]
    learns: bool = True
    contextual: bool = False
    modes: tuple[str, ...] = MODES
    family: str = "bandit"
    online_only: str = ""


# fmt: off
SLATE_RULES = (
    Setting("max_per_category", "Cap per category", "Most arms of one category in a slate.",
            "integer", minimum=1, modes=PER_REQUEST),
    Setting("mmr", "Diversity (MMR)", "Weight of being unlike the earlier slots, from 0 to 1.",
            default=0.0, maximum=1, modes=PER_REQUEST),
    Setting("skip_read", "Skip what was read", "Never show an arm that the unit has clicked.",
            "boolean", False, modes=PER_REQUEST),
    Setting("max_impressions", "Cap on repeats", "Most times that one unit is shown one arm.",
            "integer", minimum=1, modes=PER_REQUEST),
)
FLOOR = Setting("floor", "Exploration floor", "Share of traffic spread evenly over all arms.",
                default=0.01, maximum=1)
FORGETTING = (
    Setting("window_seconds", "Sliding window", "Learn only from this many recent seconds.",
            minimum=1, maximum=1e9),
    Setting("half_life_seconds", "Half-life", "Seconds after which feedback counts half.",
            minimum=1, maximum=1e9),
)
LEARNING = (
    FLOOR,
    *FORGETTING,
    Setting("new_arm_share", "New arms' share", "Share of traffic for arms added later, together.",
            default=0.1, maximum=1),
    Setting("new_arm_impressions", "New arms' trial",
            "Impressions until an added arm is no longer new; 0 turns the budget off.",
            "integer", 100),
    *SLATE_RULES,
)
PRIORS = (
    Setting("score_weight", "Trust in scores", "How far the caller's scores move an arm's prior.",
            default=1.0, maximum=100),
    Setting("by_category", "Category first", "Pick a category, then an arm inside it.",
            "boolean", False),
)
FEATURES = Setting("features", "Feature schema", "How context and arms become numbers; inferred "
                   "if left out.", "schema", modes=PER_REQUEST)
EPSILON = Setting("epsilon", "ε", "Share of random choices.", default=0.1, maximum=1)
EXPLORE_SLOTS = Setting("explore_slots", "Exploration slots", "Positions, from 1, filled at "
                        "random.", "slots", minimum=1, maximum=MAX_SLATE)

POLICIES: dict[str, PolicyInfo] = {
    "fixed": PolicyInfo(
        "Fixed split", "A classic A/B test: the split never changes by itself.",
        "allocation.policies.simple:Fixed",
        (Setting("weights", "Weights", "Relative weight per arm; even if left out.", "weights"),
         *SLATE_RULES),
        learns=False),
    "given": PolicyInfo(
        "Your own ranking", "Serves the candidates in the caller's order.",
        "allocation.policies.simple:Given",
        (EXPLORE_SLOTS, *SLATE_RULES),
        learns=False, modes=PER_REQUEST),
    "auto": PolicyInfo(
        "Automatic", "The lowest regret, with or without context, and nothing to tune.",
        "allocation.policies.linucb:Auto", (*LEARNING, *PRIORS, FEATURES), contextual=True),
    "thompson": PolicyInfo(
        "Thompson sampling", "Gives each arm its probability of being the best.",
        "allocation.policies.simple:Thompson", (*LEARNING, *PRIORS)),
    "ucb": PolicyInfo(
        "Upper confidence bound", "Serves the arm that could be the best.",
        "allocation.policies.simple:Ucb",
        (Setting("c", "Exploration coefficient", "Use the textbook bonus c·√(ln N / n). If left "
                 "out, the bonus scales to the reward."),
         *LEARNING, *PRIORS)),
    "epsilon_greedy": PolicyInfo(
        "ε-greedy", "Serves the best arm so far, and a random one now and then.",
        "allocation.policies.simple:EpsilonGreedy",
        (EPSILON, *LEARNING, *PRIORS)),
    "best_arm": PolicyInfo(
        "Find the best", "Names the best arm with the fewest units, retiring beaten arms.",
        "allocation.policies.simple:BestArm",
        (Setting("retired", "Retired arms", "Arms that another has beaten.", "arms"),
         FLOOR, *FORGETTING),
        modes=("sticky",)),
    "linucb": PolicyInfo(
        "LinUCB", "Learns which arm suits which context, by ridge regression.",
        "allocation.policies.linucb:LinUcb",
        (Setting("alpha", "α", "Width of the bound; scales to the reward if left out."),
         Setting("ridge", "Ridge", "Strength of the prior; scales to the reward if left out.",
                 minimum=1e-6),
         Setting("shared", "Share between arms", "Also learn from arms' categories and "
                 "features, so that a new arm benefits at once.", "boolean", True),
         FEATURES, *LEARNING, *PRIORS),
        contextual=True, modes=PER_REQUEST),
    "model": PolicyInfo(
        "Learned ranker", "Ranks by a neural network that is trained on the bucket's own log.",
        "allocation.ranking.model:Model",
        (Setting("objective", "Objective", "What it predicts for each impression.", "text",
                 "clicks", choices=("clicks", "watch_time", "conversion")),
         Setting("metric", "Metric to predict", "Its key; the first metric if left out.", "text"),
         Setting("click_metric", "Metric of clicks", "For conversion; the first CTR metric if "
                 "left out.", "text"),
         Setting("embedding", "Embedding", "The key of one whose vectors it takes as inputs.",
                 "text"),
         Setting("train_seconds", "Train every", "Seconds between trainings of all layers.",
                 default=86400.0, minimum=10, maximum=1e9),
         Setting("refresh_seconds", "Refresh upper layers every", "Seconds between trainings of "
                 "the upper layers alone.", default=3600.0, minimum=10, maximum=1e9),
         EPSILON, EXPLORE_SLOTS, *SLATE_RULES),
        learns=False, contextual=True, modes=PER_REQUEST, family="model",
        online_only="it would have to be trained again and again on the few rows that it matches"),
    "dueling": PolicyInfo(
        "Dueling ranker", "Improves on your order by trying small changes to its weights.",
        "allocation.ranking.dueling:Dueling",
        (Setting("perturbation", "Perturbation", "Size of each trial change, as a share of the "
                 "weights' own.", default=0.5, maximum=100),
         Setting("step", "Step", "How far a click moves the weights.", default=0.05, maximum=100),
         *SLATE_RULES),
        contextual=True, modes=PER_REQUEST, family="dueling",
        online_only="it learns only from clicks on slates that it interleaved itself"),
    "interleave": PolicyInfo(
        "Interleave two lists", "Mixes two of your own rankings, and says which earns more.",
        "allocation.ranking.draft:Interleave",
        (Setting("baseline", "Baseline list", "Its name among the request's lists.", "text",
                 "current"),
         Setting("variant", "Variant list", "The name of the list on trial.", "text", "candidate"),
         *SLATE_RULES),
        learns=False, modes=PER_REQUEST, family="interleave",
        online_only="it needs the caller's two lists, and clicks on their mix"),
}
# fmt: on


def check_policy(
    spec: object, arms: Iterable[str | Arm] | None = None, mode: str | None = None
) -> dict[str, Any]:
    """Return the name and the settings that were given, or raise `PolicyError`."""
    if not isinstance(spec, Mapping):
        raise PolicyError("name", 'A policy is an object such as {"name": "thompson"}.')
    name = spec.get("name")
    if not isinstance(name, str) or name not in POLICIES:
        raise PolicyError("name", f"Unknown policy {name!r}. Choose from {', '.join(POLICIES)}.")
    info = POLICIES[name]
    if mode is not None and mode not in info.modes:
        raise PolicyError("name", f"The {name} policy needs {info.modes[0]} mode.")
    settings = {setting.name: setting for setting in info.settings}
    checked: dict[str, Any] = {"name": name}
    for field, value in spec.items():
        if field == "name":
            continue
        if field not in settings:
            message = f"The {name} policy has no such setting. It takes {', '.join(settings)}."
            raise PolicyError(str(field), message)
        if value is None:
            continue
        setting = settings[field]
        checked[field] = _check_value(setting, value)
        if mode is not None and mode not in setting.modes and checked[field] != setting.default:
            raise PolicyError(field, f"This setting needs {setting.modes[0]} mode.")
    if "window_seconds" in checked and "half_life_seconds" in checked:
        raise PolicyError("half_life_seconds", "Give a sliding window or a half-life, not both.")
    if name == "interleave" and (names := settings_of(checked))["baseline"] == names["variant"]:
        raise PolicyError("variant", "The two lists need different names.")
    if arms is not None:
        _check_arm_names(checked, arms)
    return checked


def settings_of(spec: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting of a checked spec, with defaults filled in."""
    return {s.name: spec.get(s.name, s.default) for s in POLICIES[spec["name"]].settings}


def learns(spec: Mapping[str, Any]) -> bool:
    """Whether the policy needs feedback."""
    return POLICIES[spec["name"]].learns


def related(spec: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Whether one policy can take over what the other has learnt."""
    families = {POLICIES[one["name"]].family for one in (spec, other)}
    return learns(spec) and learns(other) and len(families) == 1


def contextual(spec: Mapping[str, Any]) -> bool:
    """Whether the policy reads the context, so that its feedback must not be aggregated."""
    return POLICIES[spec["name"]].contextual


def _check_value(setting: Setting, value: object) -> Any:
    try:
        plain = msgspec.to_builtins(value, enc_hook=_from_numpy)
        checked = msgspec.convert(plain, _TYPES[setting.kind])
    except (msgspec.ValidationError, TypeError, RecursionError) as error:
        raise PolicyError(setting.name, f"{error}.") from None
    match setting.kind:
        case "schema":
            return check_schema(checked)
        case "number" | "integer":
            _check_range(setting, [checked])
        case "text" if setting.choices and checked not in setting.choices:
            raise PolicyError(setting.name, f"Choose from {', '.join(setting.choices)}.")
        case "slots":
            _check_range(setting, checked)
        case "weights":
            _check_range(setting, checked.values())
            if not math.fsum(checked.values()):
                raise PolicyError(setting.name, "At least one weight must be above 0.")
    return checked


def _from_numpy(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"Expected JSON, got `{type(value).__name__}`")
    return value.tolist()


def _check_range(setting: Setting, numbers: Iterable[float]) -> None:
    for number in numbers:
        if not setting.minimum <= number <= setting.maximum:
            limits = f"{setting.minimum:g} and {setting.maximum:g}"
            raise PolicyError(setting.name, f"Must be between {limits}, not {number}.")


def _check_arm_names(spec: Mapping[str, Any], arms: Iterable[str | Arm]) -> None:
    for field in spec.keys() & {"weights", "retired"}:
        keys = {arm.key if isinstance(arm, Arm) else arm for arm in arms}
        if unknown := [key for key in spec[field] if key not in keys]:
            raise PolicyError(field, f"There is no arm {unknown[0]!r}.")
        if field == "retired" and keys and keys <= set(spec[field]):
            raise PolicyError(field, "At least one arm must stay live.")
