"""A stored model says which format it is in, so that a later release can tell."""

import pickle
from pathlib import Path

import pytest

from allocation import PolicyError, load_policy, make_policy


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_stored_model_is_versioned_data_and_never_a_pickle(tmp_path):
    data = make_policy("thompson", arms=["a", "b"], seed=1).dumps()
    header = b"manyarms-model\x01"
    assert data.startswith(header)
    with pytest.raises(PolicyError, match="format 1, not 200"):
        load_policy(header[:-1] + bytes([200]) + data[len(header) :])
    for prefix in (b"", header):
        with pytest.raises(PolicyError):
            load_policy(prefix + pickle.dumps(Trap(tmp_path / "unpickled")))
    assert list(tmp_path.iterdir()) == []
