"""Thresholds, evaluations and chosen ids give on a cluster what they give in one process."""

import numpy as np
import pytest

from tests.training.scoring.rare import assert_same_scores, rare_arrays, trained


def test_workers_change_nothing_but_rounding(cluster):
    arrays, options = rare_arrays(), {"threshold": "f1", "metric": "pr-auc", "members": 2}
    alone, run = trained(arrays, **options), trained(arrays, client=cluster.client, **options)
    assert run.summary["threshold"] == pytest.approx(alone.summary["threshold"], rel=1e-3)
    assert_same_scores(run.summary, alone.summary, rounding=1e-3)
    assert_same_scores(run.evaluate(client=cluster.client), run.summary)
    found = run.predict(ids=[700, 3], client=cluster.client)
    np.testing.assert_allclose(found.mean, run.predict().mean[[700, 3]], 1e-5)
