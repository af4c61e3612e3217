import pickle

import pytest
import torch
from torch import nn

from longplay.common.arrays import load_arrays
from longplay.common.errors import CorruptFileError, LongplayError
from longplay.common.weights import load_network, save_weights

STORED_NAMES = {"encoder": "body"}


def make_network(hidden_size=3):
    return nn.ModuleDict({"encoder": nn.Linear(2, hidden_size)})


def test_weights_round_trip_under_stored_names(tmp_path):
    path = tmp_path / "weights.safetensors"
    expected = make_network()
    save_weights(expected, path, STORED_NAMES)
    assert set(load_arrays(path)[1]) == {"body.weight", "body.bias"}
    actual = load_network(make_network, path, STORED_NAMES)
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("hidden_size", [4, 10**12, 10**30])
def test_load_network_rejects_other_size_before_allocating(tmp_path, hidden_size):
    path = tmp_path / "weights.safetensors"
    save_weights(make_network(), path)
    with pytest.raises(LongplayError, match="from another model"):
        load_network(lambda: make_network(hidden_size), path)


def test_corrupt_file_error_survives_pickling(tmp_path):
    path = tmp_path / "weights.safetensors"
    path.write_bytes(b"not safetensors")
    with pytest.raises(CorruptFileError) as error_info:
        load_network(make_network, path)
    actual = pickle.loads(pickle.dumps(error_info.value))
    assert str(actual) == f"{path} is corrupt or is not a valid weights file; restore it"
