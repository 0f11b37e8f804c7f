"""Helpers shared by several test modules."""

import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import gorthaur_agents
import gorthaur_gym as gg
from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_agents.history.base import RefittedAgent

ROOT = Path(__file__).parent.parent
PEER_MARKS = {"implicit": pytest.mark.implicit, "vowpal-wabbit": pytest.mark.vowpal_wabbit}

_AGENT_CLASSES = [
    value
    for value in vars(gorthaur_agents).values()
    if isinstance(value, type) and issubclass(value, CompiledAgent) and "kind" in vars(value)
]
# Those that can run in the compiled loop.
COMPILED_AGENTS = [cls for cls in _AGENT_CLASSES if not issubclass(cls, RefittedAgent)]
parametrize_compiled_agents = pytest.mark.parametrize(
    "make", COMPILED_AGENTS, ids=lambda cls: cls.kind
)
parametrize_agents = pytest.mark.parametrize(
    "make",
    [pytest.param(cls, id=cls.kind, marks=PEER_MARKS.get(cls.kind, ())) for cls in _AGENT_CLASSES],
)


def make_small_dataset(n_rows=40, n_features=6, n_arms=5, masked=False, seed=0):
    rng = np.random.default_rng(seed)
    action_mask = rng.random((n_rows, n_arms)) < 0.5
    action_mask[np.arange(n_rows), rng.integers(n_arms, size=n_rows)] = True
    contexts = rng.random((n_rows, n_features)) < 0.4
    rewards = rng.random((n_rows, n_arms))
    action_mask = action_mask if masked else None
    return gg.Dataset(contexts, rewards, offered=action_mask, simulated=True)


def make_small_env(horizon=300, reward_noise=0.0, drifts=(), **dataset_options):
    options = {"horizon": horizon, "reward_noise": reward_noise, "drifts": drifts}
    return gym.make("Table-v0", dataset=make_small_dataset(**dataset_options), **options)


def play_rounds(agent, env, context, info, round_count):
    """Run a hand-written Python loop. Return the actions, and the next context and info."""
    actions = []
    for _ in range(round_count):
        actions.append(agent.act(context, info.get("action_mask")))
        next_context, reward, _, _, info = env.step(actions[-1])
        agent.observe(context, actions[-1], reward)
        context = next_context
    return actions, context, info


def run_cli(*arguments, **options):
    """Run the command line in a subprocess."""
    command = [sys.executable, "-m", "gorthaur_gym", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


class PythonAgentWrapper:
    """Exposes a built-in agent only through Python methods, which forces the Python loop."""

    def __init__(self, agent):
        self.inner = agent

    def reset(self, problem, seed=None):
        self.inner.reset(problem, seed)

    def act(self, context, mask=None):
        return self.inner.act(context, mask)

    def observe(self, context, action, reward):
        self.inner.observe(context, action, reward)

    def scores(self, context):
        return self.inner.scores(context)


class ScriptedAgent:
    """Selects `policy(context, feedback_count)`, and records each (action, reward)."""

    def __init__(self, policy):
        self.policy = policy

    def reset(self, problem, seed=None):
        self.feedback = []

    def act(self, context, mask=None):
        return self.policy(context, len(self.feedback))

    def observe(self, context, action, reward):
        self.feedback.append((action, reward))
