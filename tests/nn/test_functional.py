import json
import pickle

import numpy as np
import pytest

from gnndask import GCN, InputError, nn
from gnndask.nn.network import Network
from tests.samples import Written


def trace(function):
    return Network.trace(Written(function), features=6, classes=3)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, classes: nn.linear(x, 5), "must return 3 columns"),
        (lambda x, classes: None, "must return 3 columns"),
        (lambda x, classes: nn.linear(x, 0), "one or more rows and columns, not 6 × 0"),
        (lambda x, classes: nn.linear(x, 1.5), "not 6 × 1.5"),
        (lambda x, classes: nn.linear(x, 3, init="xavier"), "init is one of glorot"),
        (lambda x, classes: nn.aggregate(x, "most"), "kind is one of sum, mean, .* not 'most'"),
        (lambda x, classes: nn.attend(x, 4), "6 cannot be shared equally among 4 heads"),
        (lambda x, classes: nn.attend(x, slope=2), "slope is from 0 to 1"),
        (lambda x, classes: nn.aggregate(np.ones((2, 2))), "not ndarray"),
        (lambda x, classes: nn.aggregate(nn.parameter(2, 3)), "Expected a row per node"),
        (lambda x, classes: x + nn.linear(x, 3), "nodes × 6 and nodes × 3 cannot be combined"),
        (lambda x, classes: x * np.nan, "finite number, not nan"),
        (lambda x, classes: nn.add(x, np.ones(6)), "finite number, not array"),
        (lambda x, classes: nn.dropout(x, 1), "below 1, not 1"),
        (lambda x, classes: nn.layer_norm(x, epsilon=0), "epsilon is above 0"),
        (lambda x, classes: nn.batch_norm(x, momentum=2), "momentum is from 0 to 1"),
        (lambda x, _: nn.linear(nn.linear(x, 2, name="a"), 3, name="a"), "all named 'a.weight'"),
    ],
)
def test_a_mistake_in_a_model_is_named(function, message):
    with pytest.raises(InputError, match=message):
        trace(function)


def test_a_model_needs_something_to_train():
    with pytest.raises(InputError, match="no parameters"):
        Network.trace(Written(lambda x, _: nn.aggregate(x)), features=3, classes=3)


def test_the_functions_are_for_use_in_forward():
    with pytest.raises(InputError, match="inside a model's forward"):
        nn.parameter(1, 2)


def test_numpy_numbers_are_saved_as_plain_ones():
    def written_with(whole, real):
        def function(x, classes):
            x = nn.batch_norm(nn.linear(x, whole(4)), epsilon=real(0.25), momentum=real(0.5))
            x = nn.layer_norm(x * nn.parameter(whole(1), whole(4)), epsilon=real(0.25))
            return nn.linear(nn.dropout(x, real(0.5)) * real(2) + real(1), classes)

        return json.dumps(trace(function).to_data())

    assert written_with(np.int64, np.float32) == written_with(int, float)


def test_the_deepest_model_can_be_sent_to_a_worker():
    network = Network.trace(GCN(hidden=[2] * 256, norm="batch"), features=6, classes=3)
    assert pickle.loads(pickle.dumps(network)).to_data() == network.to_data()
