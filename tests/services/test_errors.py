import pickle

import pytest

from allocation import PolicyError
from allocation.lab import LabError
from experiments.core.errors import Conflict, Refused
from experiments.files import FileError
from experiments.serving.http import Unavailable
from manyarms_sdk.targeting import RuleError


@pytest.mark.parametrize(
    ("error", "status", "text"),
    [
        (PolicyError("floor", "Too high."), 400, "floor: Too high."),
        (RuleError("targeting.op", "Unknown."), 400, "targeting.op: Unknown."),
        (FileError("It is empty."), 400, "It is empty."),
        (LabError("It has no rows."), 400, "It has no rows."),
        (Conflict("state", "It has ended."), 409, "state: It has ended."),
        (Unavailable("Busy."), 503, "Busy. Try again shortly."),
    ],
)
def test_every_refusal_is_caught_as_one_and_can_cross_between_processes(error, status, text):
    copy = pickle.loads(pickle.dumps(error))
    assert isinstance(copy, Refused)
    assert (type(copy), copy.status, str(copy)) == (type(error), status, text)
