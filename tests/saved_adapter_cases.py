"""Adapters with an initial model or a subclass, built through the published API of every release.

`python tests/saved_adapter_cases.py DIRECTORY` writes their fixtures with the installed release.
"""

import json
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

import gorthaur_agents as agents
import gorthaur_gym as gg


class CountingRiverAgent(agents.RiverAgent):
    def __init__(self, epsilon):
        super().__init__("EpsilonGreedy", epsilon=epsilon)
        self.epsilon, self.observe_count = epsilon, 0

    def observe(self, context, action, reward):
        self.observe_count += 1
        super().observe(context, action, reward)


def make_env():
    rng = np.random.default_rng(0)
    dataset = gg.Dataset(rng.random((40, 6)) < 0.4, rng.random((40, 5)), simulated=True)
    return gym.make("Table-v0", dataset=dataset, horizon=30)


def make_pretrained_sb3_agent():
    from stable_baselines3 import A2C

    model = A2C("MlpPolicy", make_env(), policy_kwargs={"net_arch": [4]}, n_steps=8, seed=0)
    return agents.SB3Agent(model.learn(16), ent_coef=0.05)


def make_pretrained_river_agent():
    from river import bandit

    policy = bandit.EpsilonGreedy(epsilon=0.2)
    policy.update(3, 1.0)
    return agents.RiverAgent(policy)


CASES = {
    "sb3-model": make_pretrained_sb3_agent,
    "river-policy": make_pretrained_river_agent,
    "river-subclass": lambda: CountingRiverAgent(epsilon=0.3),
    "mabwiser-before-reset": lambda: agents.MABWiserAgent("EpsilonGreedy", epsilon=0.3),
}


def describe_agent(agent):
    """Return the name and flags, and the actions of a resumed run and of a run after `reset`."""
    env, runs = make_env(), []
    for is_reset in [True] if agent.problem is None else [False, True]:
        if is_reset:  # explicitly, because `run` keeps the training of a loaded agent
            agent.reset(gg.Problem.of(env), seed=1)
        runs.append(gg.run(env, agent, seed=1, reset=False).actions.tolist())
    attributes = ("name", "is_pretrained", "learns_from_others", "observe_count")
    return {"actions": runs} | {name: getattr(agent, name, None) for name in attributes}


def write_fixtures(output_directory):
    expected = {}
    for name, make_agent in CASES.items():
        agent, path = make_agent(), output_directory / f"{name}.agent"
        if not name.endswith("before-reset"):
            gg.run(make_env(), agent)
        agents.save(agent, path)
        expected[name] = describe_agent(agents.load(path, allow_pickle=True))
    (output_directory / "expected.json").write_text(json.dumps(expected, separators=",:") + "\n")


if __name__ == "__main__":
    import saved_adapter_cases  # so that the pickles refer to this module, not to __main__

    saved_adapter_cases.write_fixtures(Path(sys.argv[1]))
