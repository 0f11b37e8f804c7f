"""The agents of the format 2 fixtures, which are trained and resumed through the serving methods.

`python tests/format2_cases.py DIRECTORY` writes the fixtures with the installed release.
"""

import gzip
import json
import pickle
import sys
from pathlib import Path

import numpy as np

import gorthaur_gym as gg
from gorthaur_agents import Frozen, Pretrained, load, save
from gorthaur_gym.core.warm_start import WarmStartData

FEATURE_COUNT, ARM_COUNT, USER_COUNT = 4, 6, 9
_SB3_ALGORITHMS = {
    "DQN": "buffer_size=200,learning_starts=20,gamma=0.5",
    "QRDQN": "buffer_size=200,learning_starts=20",
    "PPO": "n_steps=32,batch_size=32,gamma=0.5",
    "MaskablePPO": "n_steps=32,batch_size=32",
    "RecurrentPPO": "n_steps=32,batch_size=32",
    "A2C": "n_steps=32",
    "TRPO": "n_steps=32,batch_size=32",
}
_NAMES = [
    *("random", "ucb1", "thompson-sampling", "forgetting-thompson-sampling", "exp3", "exp4p"),
    *("epsilon-greedy", "epsilon-beginning", "epsilon-decreasing", "eg-greedy"),
    *("linearized-epsilon-greedy", "sw-linucb", "forgetting-linucb", "most-popular"),
    *("gorthaur-wheel", "gorthaur-exp3", "ltee", "lee", "corral", "pareto-ucb"),
]
_LIVE_NAMES = [
    *("linucb", "lints", "hybrid-linucb", "kernel-ucb", "personal", "interactive-cf"),
    *("gorthaur-target", "squarecb", "river", "mabwiser", "vowpal-wabbit"),
]
# A case that ends with "-live" has real contexts, slates and episodes, and no horizon.
SPECS = {
    **{name: name for name in _NAMES + _LIVE_NAMES},
    **{f"{name}-live": name for name in _LIVE_NAMES},
    "gorthaur-target-live": "gorthaur-target:diversity=0.8,gini=0.4,user_diversity=0.5",
    "river-exp3-live": "river:policy=Exp3",
    "pretrained": "linucb",
    "frozen": "thompson-sampling",
    "sb3-ars": "sb3:algorithm=ARS",
    **{
        f"sb3-{name.lower()}-live": f"sb3:algorithm={name},net_arch=[4],{settings}"
        for name, settings in _SB3_ALGORITHMS.items()
    },
}
_WRAPPERS = {"pretrained": Pretrained, "frozen": Frozen}


def make_problem(is_live):
    rng = np.random.default_rng(0)
    options = {
        "arm_features": rng.normal(size=(ARM_COUNT, 2)),
        "arm_categories": np.eye(3)[np.arange(ARM_COUNT) % 3],
        "arm_names": tuple("abcdef"),
    }
    if is_live:
        options |= {"context_type": "real", "slate_size": 2, "episode_length": 4}
    else:
        contexts = rng.integers(2, size=(5, FEATURE_COUNT), dtype=np.int8)
        data = WarmStartData(contexts, rng.random((5, ARM_COUNT)), user_ids=list("vwxyz"))
        options |= {"horizon": 200, "warm_start_data": data}
    return gg.Problem(FEATURE_COUNT, ARM_COUNT, **options)


def make_context(agent, user_id):
    values = np.random.default_rng(user_id).normal(size=FEATURE_COUNT)
    return values * [1, 1, 1, 50] if agent.problem.context_type == "real" else values > 0


def send_reward(agent, user_id, decision):
    reward = float((user_id + decision[0]) % 3 == 0)
    context = make_context(agent, user_id)
    agent.observe(context, decision[0], reward, decision=decision, user_id=user_id)


def decide_slate(agent, user_id):
    context, slate_size = make_context(agent, user_id), agent.problem.slate_size
    return agent.decide_slate(context, slate_size, user_id=user_id)


def play_episodes(agent, episode_count):
    actions = []
    for episode in range(episode_count):
        user_id, round_count = episode % USER_COUNT, 2 + episode % 3
        for _ in range(round_count):
            for decision in decide_slate(agent, user_id):
                send_reward(agent, user_id, decision)
                actions.append(decision.action)
        if agent.problem.episode_length and hasattr(agent, "end_episode"):
            agent.end_episode(round_count < agent.problem.episode_length)
    return actions


def resume_agent(agent, pending_decisions):
    for user_id, decision in reversed(pending_decisions):
        send_reward(agent, user_id, decision)
    return play_episodes(agent, 12)


def write_fixtures(output_directory):
    expected = {}
    for case, spec in SPECS.items():
        settings = {"policy_kwargs": {"lstm_hidden_size": 4}} if "Recurrent" in spec else {}
        agent = gg.make_agent(spec, **settings)
        agent.reset(make_problem(case.endswith("-live")), seed=0)
        play_episodes(agent, 20)
        agent.retire_arms(4)
        agent = _WRAPPERS[case](agent) if case in _WRAPPERS else agent
        pending = [(user, decision) for user in (1, 2) for decision in decide_slate(agent, user)]
        save(agent, output_directory / f"{case}.agent")
        data = pickle.dumps({"agent": agent, "state": agent.get_state()})
        (output_directory / f"{case}.pickle.gz").write_bytes(gzip.compress(data, mtime=0))
        agent = load(output_directory / f"{case}.agent", allow_pickle=True)
        expected[case] = {"pending_decisions": pending, "actions": resume_agent(agent, pending)}
    (output_directory / "expected.json").write_text(json.dumps(expected, separators=",:") + "\n")


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]))
