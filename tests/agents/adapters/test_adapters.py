"""The contract that all adapters share, tested with the real libraries."""

import copy
import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gorthaur_gym as gg
from gorthaur_agents import Frozen, GorthaurEXP3, load, save
from gorthaur_agents.adapters import MABWiserAgent, RiverAgent, SB3Agent, VowpalWabbitAgent
from gorthaur_agents.adapters.libraries import check_keywords
from gorthaur_agents.adapters.payloads import PayloadRuntime, PendingDecision
from gorthaur_gym.compiled.runtime import MATCH_OLDEST
from gorthaur_gym.core.decisions import MAX_PENDING_DECISIONS
from gorthaur_gym.harness.provenance.fingerprint import Fingerprint
from support import make_small_env, play_rounds

ADAPTERS = {
    "DQN": partial(
        SB3Agent, "DQN", learning_starts=16, buffer_size=500, batch_size=16, net_arch=[8]
    ),
    "PPO": partial(SB3Agent, "PPO", n_steps=32, batch_size=32, n_epochs=2, net_arch=[8]),
    "A2C": partial(SB3Agent, "A2C", net_arch=[8]),
    "river": RiverAgent,
    "river-exp3": partial(RiverAgent, "Exp3"),
    "river-thompson": partial(RiverAgent, "ThompsonSampling"),
    "mabwiser": partial(MABWiserAgent, "LinTS"),
    "vowpal-wabbit": partial(VowpalWabbitAgent, "--squarecb"),
}


def make_case(make, *values, **options):
    """Return a parameter set, marked if `make` builds a Vowpal Wabbit agent."""
    needs_library = getattr(make, "func", make) is VowpalWabbitAgent
    return pytest.param(make, *values, marks=[pytest.mark.vowpal_wabbit] * needs_library, **options)


parametrize_adapters = pytest.mark.parametrize(
    "make", [make_case(make, id=name) for name, make in ADAPTERS.items()]
)


def make_reset_agent(make, env):
    agent = make()
    agent.reset(gg.Problem.of(env), seed=0)
    return agent


def test_import_loads_no_optional_library():
    libraries = {"torch", "stable_baselines3", "river", "mabwiser", "vowpalwabbit", "implicit"}
    code = f"import sys, gorthaur_agents; print({libraries} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("make", "module", "extra"),
    [
        (SB3Agent, "stable_baselines3", "sb3"),
        (RiverAgent, "river.bandit", "peers"),
        (MABWiserAgent, "mabwiser.mab", "peers"),
        (VowpalWabbitAgent, "vowpalwabbit", "peers"),
    ],
)
def test_missing_library_error_shows_install_command(make, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
        make()


def test_missing_vowpal_wabbit_error_names_python_version(monkeypatch):
    monkeypatch.setitem(sys.modules, "vowpalwabbit", None)
    monkeypatch.setattr(sys, "version_info", (3, 15, 0))
    with pytest.raises(ImportError, match=r"no build for Python 3\.15: use Python 3\.14"):
        VowpalWabbitAgent()


def test_check_keywords_accepts_undefined_annotations():
    def make_policy(alpha: Undefined = 1):  # noqa: F821
        return alpha

    check_keywords(make_policy, {"alpha": 2})
    with pytest.raises(ValueError, match="did you mean alpha"):
        check_keywords(make_policy, {"alpa": 2})


@parametrize_adapters
@pytest.mark.parametrize(("feature_count", "arm_count"), [(4, 10**10), (10**10, 4)])
def test_reset_rejects_oversized_problem(make, feature_count, arm_count):
    agent = make()
    with pytest.raises(ValueError, match="the limit is 8 GiB"):
        agent.reset(gg.Problem(feature_count, arm_count))
    assert agent.problem is None


@parametrize_adapters
def test_name_builds_equal_agent(make):
    agent = make()
    assert Fingerprint(gg.make_agent(agent.name)).digest == Fingerprint(agent).digest


@parametrize_adapters
def test_copies_resume_identically(make, tmp_path):
    env = make_small_env(masked=True)
    agent = make_reset_agent(make, env)
    _, *next_round = play_rounds(agent, env, *env.reset(seed=0), 64)  # ends on a training step
    save(agent, path := tmp_path / "adapter.agent")
    copies = copy.deepcopy(agent), pickle.loads(pickle.dumps(agent)), load(path, allow_pickle=True)
    agents = [*copies, agent]
    runs = [play_rounds(candidate, copy.deepcopy(env), *next_round, 70)[0] for candidate in agents]
    assert runs == [runs[0]] * 4


@parametrize_adapters
def test_seed_determines_actions(make):
    def get_actions(seed):
        env, agent = make_small_env(), make()
        agent.reset(gg.Problem.of(env), seed=seed)
        return play_rounds(agent, env, *env.reset(seed=0), 60)[0]

    assert get_actions(1) == get_actions(1) != get_actions(2)


@parametrize_adapters
def test_invalid_input_raises_and_leaves_state_unchanged(make):
    env = make_small_env()
    agent, context = make_reset_agent(make, env), [1, 0, 0, 1, 0, 0]
    for feedback in [
        *((invalid, 0, 1) for invalid in ([1, 0], [2] * 6, [np.nan] * 6)),
        *((context, invalid, 1) for invalid in (-1, 5, 1.5)),
        *((context, 0, invalid) for invalid in (-0.1, 1.1, np.nan, np.inf)),
    ]:
        with pytest.raises(ValueError, match="must"):
            agent.observe(*feedback)
    for mask in ([0] * 5, [1] * 4):
        with pytest.raises(ValueError, match="mask must"):
            agent.act(context, mask)
    agents = agent, make_reset_agent(make, env)
    runs = [play_rounds(candidate, env, *env.reset(seed=0), 40)[0] for candidate in agents]
    assert runs[0] == runs[1]


@parametrize_adapters
def test_use_before_reset_raises(make):
    for call_method in (lambda agent: agent.act([1]), lambda agent: agent.observe([1], 0, 1)):
        with pytest.raises(RuntimeError, match="call reset"):
            call_method(make())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (partial(SB3Agent, "SAC"), "SAC needs continuous actions"),
        (partial(SB3Agent, learning_rte=0.1), "did you mean learning_rate"),
        (partial(SB3Agent, learning_rate=-1), "learning_rate must be"),
        (partial(SB3Agent, buffer_size=10**12), "the replay buffer would need"),
        (partial(SB3Agent, "PPO", n_steps=0), "n_steps must be"),
        (partial(SB3Agent, seed=1), "seed is not a setting"),
        (partial(RiverAgent, "EXP3"), "did you mean Exp3"),
        (partial(RiverAgent, "Exp3", gamma=2), "gamma must be"),
        (partial(MABWiserAgent, l2_lambda=0), "l2_lambda must be"),
        (partial(MABWiserAgent, "EpsilonGreedy", epsilon=2), "epsilon must be"),
        make_case(partial(VowpalWabbitAgent, "--nonsense"), "unrecognised option '--nonsense'"),
        make_case(partial(VowpalWabbitAgent, "--cb_explore 4"), "must not contain --cb_explore"),
        make_case(partial(VowpalWabbitAgent, "--version"), "must not contain --version"),
        make_case(partial(VowpalWabbitAgent, features="ids"), "did you mean id"),
        make_case(partial(VowpalWabbitAgent, "-i"), "expected one argument"),
        make_case(partial(VowpalWabbitAgent, "-i 'm.vw"), "unclosed quote"),
        make_case(partial(VowpalWabbitAgent, r"-i C:\my models\m.vw"), r"C:\\my: .*needs quotes"),
    ],
)
def test_constructor_rejects_invalid_settings(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("share_rewards", [True, False])
@pytest.mark.parametrize(
    "excluded", ["vowpal-wabbit", pytest.param(None, marks=pytest.mark.vowpal_wabbit)]
)
def test_adapters_run_in_portfolio_with_masks_and_delayed_feedback(share_rewards, excluded):
    members = [make() for name, make in ADAPTERS.items() if name != excluded]
    agent = GorthaurEXP3([*members, "linucb"], share_rewards=share_rewards)
    result = gg.run(make_small_env(masked=True), agent, delay=7, drop=0.2, holdout=0.2)
    assert (result.members.share >= 20 / 300).all()
    assert 0 < result.new_user_accuracy < 1


def test_frozen_adapter_keeps_parameters_and_samples_by_seed():
    agent = RiverAgent("EpsilonGreedy", epsilon=0.5)
    agent.reset(gg.Problem(4, 4))
    agent.observe([1, 0, 0, 0], 2, 1)
    runs = [gg.run("Control-v0", Frozen(agent), seed=seed, horizon=400).actions for seed in (0, 1)]
    assert [np.mean(actions == 2) for actions in runs] == pytest.approx([0.625] * 2, abs=0.08)
    assert (runs[0] != runs[1]).any()


OPERATIONS = st.sampled_from(["add", "add", "pop", "cancel"])


@settings(deadline=None, derandomize=True)
@given(st.lists(st.tuples(OPERATIONS, st.integers(0, 1), st.integers(0, 1))), st.integers(1, 2))
def test_pending_decisions_match_reference_list(operations, slate_size):
    runtime, reference, last = PayloadRuntime(gg.Problem(1, 2, slate_size=slate_size)), [], None
    for payload, (operation, bit, action) in enumerate(operations):
        context = np.array([bit], np.int8)
        if operation == "add":
            runtime.open_decision(context, action, payload)
            reference.append(
                last := (bit, action, PendingDecision(runtime.last_decision_id, payload))
            )
        elif operation == "pop":
            candidates = reference if slate_size == 1 else reversed(reference)
            match = next((entry for entry in candidates if entry[:2] == (bit, action)), None)
            assert runtime.close_decision(context, action, MATCH_OLDEST) == (match and match[2])
            reference = [entry for entry in reference if entry != match]
        else:
            assert runtime.cancel_last_decision() == (last in reference)
            reference = [entry for entry in reference if entry != last]


def test_expired_decision_is_external_and_closed_decision_raises():
    runtime, context = PayloadRuntime(gg.Problem(1, 2)), np.ones(1, np.int8)
    for payload in range(MAX_PENDING_DECISIONS + 1):
        runtime.open_decision(context, 0, payload)
    assert len(runtime.export_decisions()["entries"]) == MAX_PENDING_DECISIONS
    assert runtime.close_decision(context, 0, 1) is None
    assert runtime.close_decision(context, 0, 3) == (3, 2)
    with pytest.raises(ValueError, match="rewarded before"):
        runtime.close_decision(context, 0, 3)
    assert runtime.close_decision(context, 0, MATCH_OLDEST) == (2, 1)
