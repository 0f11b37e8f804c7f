import pytest

import gorthaur_gym as gg


@pytest.mark.parametrize("name", ["random", "exp3", "exp4p"])
def test_scores_are_zero_when_every_arm_is_retired(name):
    agent = gg.make_agent(name)
    agent.reset(gg.Problem(n_features=1, n_arms=3), seed=0)
    agent.retire_arms([0, 1, 2])
    assert agent.scores([1]).tolist() == [0, 0, 0]
