import pickle
from dataclasses import dataclass

import pytest

import gnndask as gd


@pytest.mark.parametrize(
    ("model", "name", "message"),
    [
        (gd.GCN, "heads", "heads is for gd.GAT or gd.SimpleHGN, not gd.GCN"),
        (gd.GAT, "aggregation", "is for gd.GraphSAGE or gd.GIN or .*, not gd.GAT"),
        (gd.GIN, "layers", "no setting 'layers' in gd.GIN. Did you mean hidden"),
        (gd.GCNII, "droput", "Did you mean dropout"),
        (gd.GraphSAGE, "lr", "no setting 'lr' in gd.GraphSAGE"),
    ],
)
def test_an_argument_that_a_model_lacks_is_named(model, name, message):
    with pytest.raises(gd.InputError, match=message):
        model(**{name: 4})


def test_models_are_still_subclassed_and_pickled():
    @dataclass(frozen=True)
    class Mine(gd.GCN):
        heads: int = 1

    assert (Mine([8], heads=4).heads, Mine([8]).hidden) == (4, (8,))
    assert pickle.loads(pickle.dumps(gd.GAT([8], heads=2))) == gd.GAT([8], heads=2)
