"""A corrupt state is refused without any change, or else runs within the bounds of its arrays."""

import pickle
from contextlib import suppress

import numpy as np
import pytest

from gorthaur_agents import load, save
from kernel_support import FEATURE_COUNT, SPECS, make_reset_agent, raise_kernel_errors

ARM_COUNT = 6


def play_episodes(agent, episode_count):
    rng = np.random.default_rng(0)
    for episode in range(episode_count):
        for _ in range(3):
            context, user_id = rng.integers(2, size=FEATURE_COUNT), [None, 1, 2][episode % 3]
            for arm in agent.recommend(context, 2, user_id=user_id):
                assert 0 <= arm < agent.problem.n_arms
                agent.observe(context, arm, float(rng.random() < 0.5), user_id=user_id)
        agent.end_episode(episode % 2 == 0)


def iterate_arrays(node, path=""):
    """Yield the path, the container and the key of each array, except those of members."""
    for key, child in node.items():
        if isinstance(child, dict):
            yield from iterate_arrays(child, f"{path}{key}.")
        elif isinstance(child, np.ndarray) and child.size:
            yield path + key, node, key


def iterate_corruptions(array, rng):
    """Yield each corrupt version of `array`, and whether it must be refused."""
    yield np.stack([array, array]), True
    yield np.full(array.shape, "text"), True
    yield array[:-1], False
    yield np.zeros_like(array), False
    values = {"f": [np.nan, np.inf, -3, 1e30], "i": [-7, ARM_COUNT, 100, 2**30], "u": [100]}
    for value in values.get(array.dtype.kind, []):
        corrupt = array.copy()
        corrupt.flat[rng.integers(array.size)] = np.array(value).astype(array.dtype)
        yield corrupt, np.isnan(value)


@pytest.mark.parametrize("spec", SPECS)
def test_corrupt_array_is_refused_or_harmless(spec):
    is_real = spec in ("kernel-ucb", "lints")
    agent, rng = make_reset_agent(spec, ARM_COUNT, 60, is_real), np.random.default_rng(0)
    play_episodes(agent, 12)
    context = np.ones(FEATURE_COUNT)
    decisions = agent.decide_slate(context, 3)
    state, valid_state, failures = agent.get_state(), agent.get_state(), []
    # All agents store the entries beside "parameters" with the same code.
    for path, node, key in iterate_arrays(state if spec == "exp3" else state["parameters"]):
        array = node[key]
        for node[key], must_be_refused in iterate_corruptions(array, rng):
            runtime = agent.runtime
            try:
                agent.set_state(state)
            except ValueError:
                assert agent.runtime is runtime, path
                continue
            try:
                # A finite value can still make the scores NaN, which is a RuntimeError.
                with raise_kernel_errors(), suppress(RuntimeError), np.errstate(all="ignore"):
                    assert not must_be_refused
                    agent.withdraw()
                    with suppress(ValueError):
                        agent.observe(context, decisions[0].action, 1, decision=decisions[0])
                    play_episodes(agent, 3)
            except AssertionError as error:
                failures.append(f"{path}: {error}")
        node[key] = array
    assert not failures, "\n".join(failures)
    agent.set_state(valid_state)


def test_item_index_out_of_range_is_refused_at_every_boundary(tmp_path):
    agent = make_reset_agent("interactive-cf", ARM_COUNT, None)
    agent.observe(np.ones(FEATURE_COUNT), 5, 1.0)
    expected_state, state = agent.get_state(), agent.get_state()
    state["parameters"]["histories"]["users"]["entries"]["arm"][0] = 2**30
    message = r"entries\.arm contains 1073741824, expected a value from 0 to 5"
    with pytest.raises(ValueError, match=message):
        agent.set_state(state)
    np.testing.assert_equal(agent.get_state(), expected_state)

    agent.state.histories.entries["arm"][0] = 2**30
    save(agent, tmp_path / "corrupt.agent")
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "corrupt.agent")
    with pytest.raises(ValueError, match=message):
        pickle.loads(pickle.dumps(agent))


def test_generator_that_repeats_one_value_is_refused():
    agent = make_reset_agent("thompson-sampling", ARM_COUNT, None)
    state = agent.get_state()
    state["parameters"]["rng"]["state"] = {"state": 0, "inc": 0}
    with pytest.raises(ValueError, match="even increment"):
        agent.set_state(state)
