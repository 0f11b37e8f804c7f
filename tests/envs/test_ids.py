"""Properties of every registered id."""

import pickle
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

import gorthaur_gym as gg
from gorthaur_gym.envs.ids import PRESETS
from id_support import get_env_options, make_action, parametrize_ids  # noqa: F401
from support import COMPILED_AGENTS, ROOT

HEADINGS = [
    "Ids",
    "Data",
    "Context",
    "Arms",
    "Rewards",
    "Drift",
    "Reference lines",
    "Credit and terms",
]
BINARY_ONLY_KINDS = {"linearized-epsilon-greedy"}


@pytest.fixture
def env(id_, get_env_options):  # noqa: F811
    return gym.make(id_, horizon=20, **get_env_options(id_))


def collect_episode(env, seed):
    steps = [env.reset(seed=seed)]
    for round_index in range(env.horizon):
        steps.append(env.step(make_action(env.action_space, round_index)))
        if any(steps[-1][2:4]):
            steps.append(env.reset())
    return steps


@parametrize_ids
def test_id_passes_gymnasium_checker_without_warnings(env):
    with warnings.catch_warnings(action="error"):
        check_env(env)


@parametrize_ids
def test_id_is_deterministic_per_seed(env):
    expected = collect_episode(env, 3)
    is_fixed_stream = env.scenario.arrival_order in ("time", "visits")
    assert data_equivalence(expected, collect_episode(env, 4), exact=True) == is_fixed_stream
    assert data_equivalence(expected, collect_episode(env, 3), exact=True)
    assert data_equivalence(expected, collect_episode(gym.make(env.spec), 3), exact=True)


@parametrize_ids
def test_compiled_loop_matches_manual_loop_for_every_agent(env):
    if env.scenario.protocol.is_interactive:
        # A warm start is slow for some agents; test_session_loops.py runs all on a small table.
        results = [gg.run(env, "ucb1", seed=1, engine=engine) for engine in ("compiled", "step")]
        assert np.array_equal(results[0].actions, results[1].actions)
        assert np.size(results[0].actions) == 20 * env.slate_size
        return
    for agent_class in COMPILED_AGENTS:
        if env.dataset.context_type == "real" and agent_class.kind in BINARY_ONLY_KINDS:
            with pytest.raises(ValueError, match="binary contexts"):
                agent_class().reset(gg.Problem.of(env), seed=1)
            continue
        result = gg.run(env, agent_class(), seed=1, engine="compiled")
        agent = agent_class()
        agent.reset(gg.Problem.of(env), seed=1)
        context, info = env.reset(seed=1)
        for action, reward in zip(result.actions, result.rewards, strict=True):
            mask, user_id = info.get("action_mask"), info.get("user_id")
            assert agent.act(context, mask, user_id=user_id) == action, agent_class.kind
            assert env.action_masks()[action], agent_class.kind
            next_context, step_reward, _, _, info = env.step(action)
            assert step_reward == reward, agent_class.kind
            agent.observe(context, action, step_reward, user_id=user_id)
            context = next_context


@parametrize_ids
def test_vector_env_matches_sync_vector_env(id_, get_env_options):  # noqa: F811
    options = get_env_options(id_) | {"horizon": 10, "render_mode": "ansi"}
    native = gym.make_vec(id_, 2, **options)
    sync = gym.make_vec(id_, 2, vectorization_mode="sync", **options)
    assert not isinstance(native, gym.vector.SyncVectorEnv)
    assert data_equivalence(native.reset(seed=5), sync.reset(seed=5), exact=True)
    native.action_space.seed(0)
    for actions in (native.action_space.sample() for _ in range(13)):
        assert data_equivalence(native.step(actions), sync.step(actions), exact=True)
        assert native.render() == sync.render()


@parametrize_ids
def test_simulated_flag_marks_only_synthetic_data(id_, get_env_options):  # noqa: F811
    env = gym.make(id_, render_mode="ansi", **get_env_options(id_))
    env.reset(seed=0)
    is_synthetic = id_.startswith(("sim/", "Control", "Situations", "Table"))
    assert env.dataset.simulated == is_synthetic == ("(simulated)" in env.render())


@pytest.mark.parametrize("id_", ["sim/RSASM-Season-v0", "Situations-v0"])
def test_env_resumes_after_pickling(id_):
    env = gym.make(id_, horizon=40, reward_noise=0.2)
    env.reset(seed=0)
    env.step(0)
    restored = pickle.loads(pickle.dumps(env))
    assert data_equivalence([env.step(1) for _ in range(39)], [restored.step(1) for _ in range(39)])


@parametrize_ids
def test_id_passes_sb3_checker(env):
    checker = pytest.importorskip("stable_baselines3.common.env_checker")
    with warnings.catch_warnings(action="error"):
        checker.check_env(env)


def test_make_with_module_prefix_imports_no_heavy_library():
    code = (
        "import sys, gymnasium as gym\n"
        "gym.make('gorthaur_gym:sim/RSASM-Season-v0').reset()\n"
        "print(sorted({'numba', 'pandas', 'matplotlib', 'torch', 'scipy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_preset_rejects_dataset_option():
    with pytest.raises(ValueError, match="Table-v0"):
        gym.make("Control-v0", dataset=gg.Dataset(None, [[1, 0]]))


def test_id_has_page_with_standard_headings():
    docs_directory = ROOT / "docs" / "environments"
    pages = {path.name: path.read_text("utf-8") for path in docs_directory.glob("*.md")}
    index = pages.pop("README.md")
    for name, text in pages.items():
        headings = [line[3:] for line in text.splitlines() if line.startswith("## ")]
        assert headings[: len(HEADINGS)] == HEADINGS, name
        assert f"({name})" in index
    for id_ in [*PRESETS, "Table-v0"]:
        assert any(f"`{id_}`" in text.partition("## Data")[0] for text in pages.values()), id_
