"""MostPopular against hand-computed counts."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import gorthaur_gym as gg
from gorthaur_agents import MostPopular
from gorthaur_gym.core.warm_start import WarmStartData

REWARDS = np.array([[1, 0, 1, 0], [1, 0, 0, 0], [1, 0.5, 1, 0]])
OFFERED = np.array([[1, 1, 0, 0], [1, 0, 1, 0], [0, 1, 1, 0]], bool)


def create_agent(rewards, offered=None):
    agent, data = MostPopular(), WarmStartData(np.zeros((3, 1)), rewards, offered)
    agent.reset(gg.Problem(1, 4, warm_start_data=data), seed=0)
    return agent


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
def test_warm_start_counts_known_rewards(convert):
    assert create_agent(convert(REWARDS)).scores([0]) == pytest.approx([0.8, 0.3, 0.6, 0.2])
    masked_agent = create_agent(convert(REWARDS), convert(OFFERED))
    assert masked_agent.scores([0]) == pytest.approx([0.75, 0.375, 0.5, 0.5])


def test_observe_adds_to_warm_start_counts_for_all_users():
    agent = create_agent(REWARDS)
    agent.observe([1], 3, 1, user_id="first")
    agent.observe([1], 0, 0, user_id="first")
    assert agent.scores([0], user_id="second") == pytest.approx([4 / 6, 0.3, 0.6, 2 / 6])


def test_recommend_ranks_available_items_by_count():
    assert create_agent(REWARDS).recommend([0], 3, mask=[0, 1, 1, 1]) == [2, 1, 3]


def test_prior_and_bonus_follow_the_formula():
    agent = MostPopular(prior_mean=0.1, prior_count=4, alpha=0.5)
    agent.reset(gg.Problem(1, 2), seed=0)
    agent.fit([[1]] * 5, [0] * 5, [1, 1, 1, 0, 0])
    assert agent.scores([1]) == pytest.approx([3.4 / 9 + 0.5 / 3, 0.1 + 0.5 / 2])
