"""The agents of the saved-agent fixtures, built through the published API of every release.

`python tests/saved_agent_cases.py DIRECTORY` writes them with the installed release.
"""

import json
import math
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pandas as pd

import gorthaur_agents as agents
import gorthaur_gym as gg
from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_agents.core.picking import Picker, pick_best
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.program import Rules

TRAINING_ROUND_COUNT, PENDING_DECISION_COUNT, RESUMED_ROUND_COUNT = 300, 5, 300


class GreedyPythonAgent:
    def reset(self, problem, seed=None):
        self.rng = np.random.default_rng(seed)
        self.reward_sums, self.pull_counts = np.ones((2, problem.n_arms))

    def scores(self, context):
        return self.reward_sums / self.pull_counts

    def act(self, context, mask=None):
        scores = self.scores(context) + self.rng.random(len(self.pull_counts)) / 4
        return int((scores if mask is None else scores * mask).argmax())

    def observe(self, context, action, reward):
        self.reward_sums[action] += reward
        self.pull_counts[action] += 1


class MOSSState(NamedTuple):
    picker: Picker
    budget: float
    pulls: np.ndarray
    rewards: np.ndarray


@kernel
def score(state, visit):
    for arm in range(len(visit.scores)):
        pulls = state.pulls[arm] + 1
        bonus = math.sqrt(max(math.log(state.budget / pulls), 0.0) / pulls)
        visit.scores[arm] = state.rewards[arm] / pulls + bonus


@kernel
def choose(state, visit):
    score(state, visit)
    return pick_best(state.picker, visit)


@kernel
def learn(state, visit, action, reward):
    state.pulls[action] += 1
    state.rewards[action] += reward


@dataclass(eq=False)
class MOSS(CompiledAgent):
    budget: float = 1000.0

    kind = "moss"
    rules = Rules(choose, learn, score)

    def new_state(self, problem, rng):
        k = problem.n_arms
        return MOSSState(Picker.new(rng), float(self.budget), np.zeros(k), np.zeros(k))


class CountingLinUCB(agents.LinUCB):
    def reset(self, problem, seed=None):
        super().reset(problem, seed)
        self.observe_count = 0

    def observe(self, context, action, reward, decision=None):
        self.observe_count += 1
        super().observe(context, action, reward, decision)


def get_reward(context, action, reward):
    return reward


def advise_first_feature(context):
    return int(context[0])


def make_labels_env():
    rng = np.random.default_rng(0)
    users = pd.DataFrame({"age": rng.integers(18, 80, 60), "city": rng.choice(list("xyz"), 60)})
    users["plan"] = np.where(users.age > 50, "senior", users.city)
    return gym.make("Table-v0", dataset=gg.Dataset.from_labels(users, label="plan"), horizon=2000)


def make_catalogue_env():
    """Return a table with enough arms for the feature-major ridge layout."""
    rng = np.random.default_rng(0)
    dataset = gg.Dataset(rng.random((30, 4)) < 0.5, rng.random((30, 24)), simulated=True)
    return gym.make("Table-v0", dataset=dataset, horizon=2000)


def make_situations_env():
    return gym.make("Situations-v0", horizon=2000)


def train(agent):
    gg.run(make_labels_env(), agent, horizon=100)
    return agent


COMPILED_NAMES = [
    *("random", "ucb1", "thompson-sampling", "forgetting-thompson-sampling", "exp3", "exp4p"),
    *("linucb", "lints", "sw-linucb", "forgetting-linucb", "personal", "eg-greedy"),
    *("epsilon-greedy:per_situation=true", "linearized-epsilon-greedy"),
]


def make_nested_members():
    return [
        agents.LTEE(["ucb1", "linucb"], warmup=5),
        agents.LEE(["exp3", "lints"], warmup=2),
        agents.GorthaurTarget(0.7, ["personal", "thompson-sampling"], warmup=2),
        agents.GorthaurWheel(theta="auto", criteria=["accuracy", "individual_accuracy"], warmup=1),
        agents.Pretrained(train(agents.LinUCB())),
        agents.Frozen(train(agents.ThompsonSampling())),
    ]


# By name: the environment factory and the agent factory. Names with "pickled" need allow_pickle.
CASES = {
    "members": (make_labels_env, lambda: agents.GorthaurEXP3(COMPILED_NAMES, warmup=3)),
    "nested": (make_labels_env, lambda: agents.GorthaurEXP3(make_nested_members(), warmup=9)),
    "catalogue": (make_catalogue_env, lambda: agents.LEE(["linucb", "sw-linucb", "personal"])),
    "ontology": (make_situations_env, lambda: agents.LinearizedEpsilonGreedy(max_cases=64)),
    "pretrained": (make_labels_env, lambda: agents.Pretrained(train(agents.GorthaurTarget(0.8)))),
    "pickled-members": (
        make_labels_env,
        lambda: agents.GorthaurEXP3(
            [*COMPILED_NAMES, GreedyPythonAgent(), MOSS(), agents.EXP4P([advise_first_feature])],
            criteria=["diversity", get_reward],
            warmup=3,
        ),
    ),
    "pickled-nested": (
        make_labels_env,
        lambda: agents.GorthaurWheel([*make_nested_members(), CountingLinUCB()], warmup=9),
    ),
    "pickled-catalogue": (
        make_catalogue_env,
        lambda: agents.GorthaurTarget(0.8, ["linucb", "personal", GreedyPythonAgent()]),
    ),
    "pickled-ontology": (
        make_situations_env,
        lambda: agents.LEE([agents.LinearizedEpsilonGreedy(max_cases=64), GreedyPythonAgent()]),
    ),
    "pickled-compiled": (make_labels_env, MOSS),
    "pickled-river": (make_labels_env, agents.RiverAgent),
    "pickled-river-exp3": (make_labels_env, lambda: agents.RiverAgent("Exp3")),
    "pickled-mabwiser": (make_labels_env, agents.MABWiserAgent),
    "pickled-vowpal-wabbit": (make_labels_env, agents.VowpalWabbitAgent),
    "pickled-dqn": (make_labels_env, lambda: agents.SB3Agent("DQN", net_arch=[4], buffer_size=400)),
    "pickled-a2c": (make_labels_env, lambda: agents.SB3Agent("A2C", net_arch=[4])),
}


def resume(agent, env, pending_feedback):
    """Deliver the feedback of the pending decisions, play on, and return the actions."""
    for context, action in reversed(pending_feedback):
        agent.observe(context, action, 1)
    return gg.run(env, agent, seed=1, horizon=RESUMED_ROUND_COUNT, reset=False).actions.tolist()


def write_fixtures(output_directory):
    expected = {}
    for name, (make_env, make_agent) in CASES.items():
        env, agent = make_env(), make_agent()
        gg.run(env, agent, horizon=TRAINING_ROUND_COUNT)
        contexts = env.unwrapped.dataset.contexts[:PENDING_DECISION_COUNT].tolist()
        pending_feedback = [(context, agent.act(context)) for context in contexts]
        path = output_directory / f"{name}.agent"
        agents.save(agent, path)
        actions = resume(agents.load(path, allow_pickle=True), env, pending_feedback)
        expected[name] = {"pending_feedback": pending_feedback, "actions": actions}
    (output_directory / "expected.json").write_text(json.dumps(expected, separators=",:") + "\n")


if __name__ == "__main__":
    import saved_agent_cases  # so that the pickles refer to this module, not to __main__

    saved_agent_cases.write_fixtures(Path(sys.argv[1]))
