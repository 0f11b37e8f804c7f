"""The adapters' state contract: get_state, set_state, pickling and read-only settings."""

import copy
import io
import pickle
from functools import partial

import pytest
from river import bandit

import gorthaur_gym as gg
from gorthaur_agents import MABWiserAgent, RiverAgent, SB3Agent, VowpalWabbitAgent
from saved_adapter_cases import CountingRiverAgent, make_pretrained_sb3_agent
from support import make_small_env, play_rounds

COMMON_KEYS = {"version", "origin", "rng", "pending_decisions", "tickets", "retired_arms"}
DQN_KEYS = {"model", "feedback_count", "previous_context"}
ON_POLICY_KEYS = {"model", "feedback_count", "rollout"}
MABWISER_KEYS = {"mab", "needs_feedback", "unscaled_sums"}
parametrize_adapters = pytest.mark.parametrize(
    ("make", "library_keys"),
    [
        (partial(SB3Agent, "DQN", learning_starts=8, buffer_size=200, net_arch=[4]), DQN_KEYS),
        (partial(SB3Agent, "A2C", n_steps=8, net_arch=[4]), ON_POLICY_KEYS),
        (make_pretrained_sb3_agent, ON_POLICY_KEYS),
        (partial(RiverAgent, "Exp3"), {"policy"}),
        (lambda: RiverAgent(bandit.ThompsonSampling()), {"policy"}),
        (partial(MABWiserAgent, "LinTS", scale=True), MABWISER_KEYS),
        (partial(MABWiserAgent, "ThompsonSampling"), MABWISER_KEYS),
        pytest.param(
            VowpalWabbitAgent, {"model", "initial_arm_count"}, marks=pytest.mark.vowpal_wabbit
        ),
    ],
)
CONTEXT = [1, 0, 1, 0, 0, 1]


def train_with_pending_decisions(agent):
    """Train `agent`, and return the actions of three decisions that have no feedback yet."""
    gg.run(make_small_env(horizon=21, masked=True), agent)
    return [agent.act(CONTEXT, [0, 1, 1, 1, 0]) for _ in range(3)]


def resume_run(agent, pending_actions):
    agent.withdraw()
    for action in reversed(pending_actions):
        agent.observe(CONTEXT, action, 0.5)
    env = make_small_env(masked=True)
    return play_rounds(agent, env, *env.reset(seed=1), 40)[0]


def get_pickled_project_classes(value):
    class_names = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("gorthaur"):
                class_names.add(name)
            return super().find_class(module, name)

    RecordingUnpickler(io.BytesIO(pickle.dumps(value))).load()
    return class_names


@parametrize_adapters
def test_restored_agent_resumes_identically(make, library_keys):
    agent, restored = make(), make()
    pending_actions = train_with_pending_decisions(agent)
    state = agent.get_state()
    assert state.keys() == COMMON_KEYS | library_keys
    assert get_pickled_project_classes(state) == set()
    assert get_pickled_project_classes(agent) == {type(agent).__name__, "Problem"}
    clones = [copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))]
    expected_actions = resume_run(agent, pending_actions)
    for clone in clones:
        assert (clone.name, clone.is_pretrained) == (agent.name, agent.is_pretrained)
        assert resume_run(clone, pending_actions) == expected_actions
    restored.reset(agent.problem, seed=9)
    for _ in range(2):  # neither the original's run nor the restored agent's changes `state`
        restored.set_state(state)
        assert resume_run(restored, pending_actions) == expected_actions


def test_state_methods_require_reset():
    with pytest.raises(RuntimeError, match="call reset"):
        RiverAgent().get_state()
    with pytest.raises(RuntimeError, match="call reset"):
        RiverAgent().set_state({})


def test_pickle_preserves_name_flags_and_subclass_attributes():
    agent = CountingRiverAgent(epsilon=0.3)
    agent.name, agent.learns_from_others = "counting", False
    gg.run(make_small_env(horizon=10), agent)
    clone = pickle.loads(pickle.dumps(agent))
    assert type(clone) is CountingRiverAgent
    assert (clone.name, clone.learns_from_others) == ("counting", False)
    assert (clone.epsilon, clone.observe_count, clone.settings) == (0.3, 10, agent.settings)


@pytest.mark.parametrize(
    ("make", "setting"),
    [
        *((RiverAgent, setting) for setting in ("policy", "alpha")),
        (lambda: RiverAgent(bandit.UCB(delta=1)), "burn_in"),
        (MABWiserAgent, "alpha"),
        *((SB3Agent, setting) for setting in ("learning_rate", "tau", "net_arch")),
        pytest.param(VowpalWabbitAgent, "options", marks=pytest.mark.vowpal_wabbit),
    ],
)
def test_setting_assignment_raises(make, setting):
    with pytest.raises(AttributeError, match=f"{setting} is read-only"):
        setattr(make(), setting, 0)


def test_settings_are_isolated_from_mutation():
    layer_sizes = [4]
    agent = SB3Agent("A2C", net_arch=layer_sizes)
    layer_sizes.append(8)
    agent.settings["net_arch"].append(16)
    agent.reset(gg.Problem(2, 2))
    assert agent.model.policy.net_arch == agent.settings["net_arch"] == [4]


def test_learns_from_others_assignment_keeps_algorithm():
    agent = SB3Agent("DQN")
    agent.learns_from_others = False
    gg.run(make_small_env(horizon=5), agent)
    assert agent.model.replay_buffer.size() == 5


def test_name_formats_mapping_setting():
    agent = SB3Agent("A2C", net_arch={"pi": [4], "vf": [8]})
    assert agent.name == "sb3:algorithm=A2C,net_arch={pi=[4],vf=[8]}"
