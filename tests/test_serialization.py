import pytest
import torch
from torch import nn

from pcgan.serialization import StoredModule, export_state, import_state, stored_as


class Original(StoredModule):
    layer: nn.Module = stored_as("linear")

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 2)


class Renamed(StoredModule):
    projection: nn.Module = stored_as("linear")

    def __init__(self):
        super().__init__()
        self.projection = nn.Linear(2, 2)


def test_renaming_an_attribute_keeps_the_stored_names():
    original, renamed = nn.Sequential(Original()), nn.Sequential(Renamed())
    tensors = export_state(original)
    assert list(tensors) == list(export_state(renamed)) == ["0.linear.weight", "0.linear.bias"]
    renamed.load_state_dict(import_state(renamed, tensors))
    assert torch.equal(renamed[0].projection.weight, original[0].layer.weight)


def test_a_tensor_without_a_stored_name_cannot_be_saved():
    module = Original()
    module.register_buffer("undeclared", torch.zeros(1))
    with pytest.raises(KeyError, match="undeclared"):
        export_state(module)
