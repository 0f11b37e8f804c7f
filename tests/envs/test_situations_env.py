"""The Situations-v0 environment and its `DocumentLife` drift."""

import gymnasium as gym
import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_gym.envs.drifts import DocumentLife, World


@pytest.fixture(scope="module")
def dataset():
    return gym.make("Situations-v0").unwrapped.dataset


def decode_situation(dataset, context):
    concepts = [dataset.ontology.feature_concepts[column] for column in np.flatnonzero(context)]
    return {concept.tree: concept.name for concept in concepts}


def test_dataset_is_simulated_with_low_click_rate(dataset):
    assert dataset.simulated
    assert dataset.rewards.mean() == pytest.approx(0.05)
    assert (dataset.contexts.sum(axis=1) == 3).all()
    assert all(len(decode_situation(dataset, context)) == 3 for context in dataset.contexts)


def test_rewards_correlate_with_situation_similarity(dataset):
    contexts, rows = np.unique(dataset.contexts, axis=0, return_index=True)
    situations = [decode_situation(dataset, context) for context in contexts]
    correlations = np.corrcoef(np.log(dataset.rewards[rows]))
    pairs = np.random.default_rng(0).choice(len(rows), (2, 1000))
    similarities = [dataset.ontology.similarity(situations[i], situations[j]) for i, j in pairs.T]
    assert np.corrcoef(similarities, correlations[*pairs])[0, 1] > 0.7


def test_summary_reports_critical_accuracy(dataset):
    class RecordingAgent:
        def reset(self, problem, seed=None):
            self.ontology, self.critical_rewards = problem.ontology, []

        def act(self, context, mask=None):
            return int(mask.argmax())

        def observe(self, context, action, reward):
            if self.ontology.criticality(decode_situation(dataset, context)) >= 0.5:
                self.critical_rewards.append(reward)

    result = gg.run("Situations-v0", agent := RecordingAgent(), horizon=3000)
    assert 0 < sum(agent.critical_rewards) < result.rewards.sum()
    assert result.summary()["critical_accuracy"] == pytest.approx(np.mean(agent.critical_rewards))


def test_document_life_releases_decays_and_expires_arms():
    drift = DocumentLife(share=0.5, fade=0.5, steps=2)
    world = World.from_dataset(gg.Dataset(None, [[0.8] * 4]))
    phases = [drift.apply(world, time) for time in (0, *drift.changes())]
    rewards = np.array([(phase.rewards * phase.offered)[0] for phase in phases])
    expected = [[0.6, 0, 0], [0.8, 0.6, 0], [0, 0.8, 0.6], [0, 0, 0.8]]
    assert sorted(rewards.T.round(9).tolist()) == sorted(expected)
