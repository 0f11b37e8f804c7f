"""`check_agent` accepts the built-in agents, and detects each injected protocol violation."""

import random
import threading

import gymnasium as gym
import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import Frozen, LinUCB, Pretrained
from gorthaur_gym.core.registry import get_agent_entry_points
from gorthaur_gym.harness.conformance.check_agent import AgentCheckError, run_checks
from gorthaur_gym.harness.conformance.checks import CHECKS, check_real_contexts

BUILTIN_AGENTS = {
    name for name, entry in get_agent_entry_points().items() if entry.module == "gorthaur_agents"
} - {"frozen"}


@pytest.mark.parametrize(
    "name",
    [
        *sorted(BUILTIN_AGENTS - {"implicit", "vowpal-wabbit"}),
        pytest.param("implicit", marks=pytest.mark.implicit),
        *("sb3:algorithm=PPO", "sb3:algorithm=A2C"),
        pytest.param("vowpal-wabbit", marks=pytest.mark.vowpal_wabbit),
    ],
)
def test_run_checks_accepts_builtin_agents(name):
    assert {result.status for result in run_checks(gg.make_agent(name))} == {"ok"}


@pytest.mark.parametrize("wrapper", [Frozen, Pretrained])
def test_check_agent_accepts_trained_agent_on_training_problem(wrapper):
    gg.run("Control-v0", agent := LinUCB(), horizon=100)
    gg.check_agent(wrapper(agent), "Control-v0")
    with pytest.raises(AgentCheckError, match="knows 4 features and 4 arms"):
        gg.check_agent(wrapper(agent))


class ValidAgent:
    def reset(self, problem, seed=None):
        self.rng, self.totals = np.random.default_rng(seed), np.zeros(problem.n_arms)

    def act(self, context, mask=None):
        scores = self.totals + 50 * self.rng.random(len(self.totals))
        return np.argmax(scores if mask is None else np.where(mask, scores, -1))

    def observe(self, context, action, reward):
        self.totals[action] += reward


class ReturnsFloats(ValidAgent):
    def act(self, context, mask=None):
        return float(super().act(context, mask))


class IgnoresMasks(ValidAgent):
    def act(self, context, mask=None):
        return super().act(context)


class MutatesArguments(ValidAgent):
    def observe(self, context, action, reward):
        context[0] = 1


class RequiresBinaryRewards(ValidAgent):
    def observe(self, context, action, reward):
        self.totals[action] += {0: 0, 1: 1}[reward]


class RequiresPriorAct(ValidAgent):
    def act(self, context, mask=None):
        self.has_acted = True
        return super().act(context, mask)

    def observe(self, context, action, reward):
        self.totals[action] += self.has_acted * reward


class StoresOnePendingAction(ValidAgent):
    learns_from_others = False

    def act(self, context, mask=None):
        self.pending_actions = [super().act(context, mask)]
        return self.pending_actions[0]

    def observe(self, context, action, reward):
        self.totals[self.pending_actions.pop()] += reward


class RequiresSeed(ValidAgent):
    def reset(self, problem, seed=None):
        super().reset(problem, seed + 1)


class RequiresHorizon(ValidAgent):
    def reset(self, problem, seed=None):
        super().reset(problem, seed)
        self.totals += 1 / problem.horizon


class HardcodesArmCount(ValidAgent):
    def reset(self, problem, seed=None):
        super().reset(gg.Problem(1, 4), seed)


class SeedsGlobalGenerator(ValidAgent):
    def reset(self, problem, seed=None):
        super().reset(problem, seed)
        random.seed()


class ContainsLock(ValidAgent):
    def __init__(self):
        self.lock = threading.Lock()


class IgnoresSeed(ValidAgent):
    def reset(self, problem, seed=None):
        super().reset(problem)


class RetainsStateAfterReset(ValidAgent):
    def __init__(self):
        self.persistent_totals = np.zeros(100)

    def reset(self, problem, seed=None):
        self.rng, self.totals = (
            np.random.default_rng(seed),
            self.persistent_totals[: problem.n_arms],
        )


class RequiresArrays(ValidAgent):
    def act(self, context, mask=None):
        context.tobytes()
        return super().act(context, mask)


class StoresStateOnClass(ValidAgent):
    def reset(self, problem, seed=None):
        super().reset(problem, seed)
        type(self).totals = vars(self).pop("totals")


class SamplesScores(ValidAgent):
    def scores(self, context):
        return self.rng.random(len(self.totals))


class ReturnsUnnormalizedProbabilities(ValidAgent):
    def probabilities(self, context, mask=None):
        return np.ones(len(self.totals))


class DeclaresUserIds(ValidAgent):
    uses_user_id = True


class RequiresSingleSlot(ValidAgent):
    def reset(self, problem, seed=None):
        super().reset(problem, seed)
        self.totals += {1: 0}[problem.slate_size]


class OmitsTerminatedParameter(ValidAgent):
    def end_episode(self):
        pass


class RequiresWarmStartUserIds(ValidAgent):
    uses_warm_start_data = True

    def reset(self, problem, seed=None):
        super().reset(problem, seed)
        if problem.warm_start_data is not None:
            self.totals += len(problem.warm_start_data.user_ids)


VIOLATIONS = [
    (RequiresSingleSlot, "fills slates", "raised KeyError"),
    (OmitsTerminatedParameter, "accepts end_episode", "takes 1 positional argument"),
    (RequiresWarmStartUserIds, "runs after a warm start", "raised TypeError"),
    (DeclaresUserIds, "accepts user ids", "unexpected keyword argument 'user_id'"),
    (ReturnsFloats, "completes a run", "act returned an invalid action"),
    (IgnoresMasks, "respects masks", "but the mask was"),
    (MutatesArguments, "does not mutate", "observe mutated the context"),
    (RequiresBinaryRewards, "accepts fractional rewards", "observe (test_check_agent.py, line"),
    (RequiresPriorAct, "accepts off-policy feedback", "raised AttributeError"),
    (StoresOnePendingAction, "accepts delayed", "raised IndexError"),
    (RequiresSeed, "runs without a seed", "raised TypeError"),
    (RequiresHorizon, "runs without a horizon", "raised TypeError"),
    (HardcodesArmCount, "resizes", "from 0 to 1"),
    (SeedsGlobalGenerator, "does not use the global", "draws from random"),
    (ContainsLock, "supports deepcopy", "lock"),
    (IgnoresSeed, "is deterministic", "default_rng(seed)"),
    (RetainsStateAfterReset, "clears its state", "in reset, not __init__"),
    (RequiresArrays, "accepts any array-like", "tobytes"),
    (StoresStateOnClass, "selects the same actions", "on the instance"),
    (SamplesScores, "has valid", "draw no random numbers"),
    (ReturnsUnnormalizedProbabilities, "has valid", "sum to 1"),
]


@pytest.mark.parametrize(("agent_class", "title", "detail"), VIOLATIONS)
def test_run_checks_reports_only_injected_violation(agent_class, title, detail):
    [failure] = [result for result in run_checks(agent_class()) if result.status == "FAILED"]
    assert failure.check.startswith(title)
    assert detail in failure.detail


def test_violations_cover_every_check():
    titles = tuple(title for _, title, _ in VIOLATIONS)
    uncovered = [check.function for check in CHECKS if not check.title.startswith(titles)]
    assert uncovered == [check_real_contexts]  # see test_run_checks_reports_real_context_support


class RequiresBinaryContexts(ValidAgent):
    def observe(self, context, action, reward):
        self.totals[action] += reward * {0: 1, 1: 2}[context[0]]


class RejectsRealContexts(RequiresBinaryContexts):
    def reset(self, problem, seed=None):
        if problem.context_type == "real":
            raise ValueError("contexts must be binary")
        super().reset(problem, seed)


@pytest.mark.parametrize(
    ("agent_class", "status", "detail"),
    [
        (RejectsRealContexts, "ok", ""),
        (RequiresBinaryContexts, "skipped", "binary contexts only: observe"),
    ],
)
def test_run_checks_reports_real_context_support(agent_class, status, detail):
    gg.check_agent(agent_class())
    [result] = [result for result in run_checks(agent_class()) if "real-valued" in result.check]
    assert result.status == status
    assert result.detail.startswith(detail)


def test_check_agent_uses_real_contexts_of_env():
    dataset = gg.Dataset([[0.5, -2], [-0.1, 3]], np.eye(2), simulated=True)
    env = gym.make("Table-v0", dataset=dataset)
    gg.check_agent("linucb", env)
    with pytest.raises(AgentCheckError, match="raised KeyError"):
        gg.check_agent(RequiresBinaryContexts(), env)


@pytest.mark.parametrize("name", ["ColdStart", "Fatigue", "Slate"])
def test_check_agent_accepts_env_with_interactive_protocol(name):
    env = gym.make(f"sim/MovieLens-{name}-v0")
    gg.check_agent("ucb1", env)
    with pytest.raises(AgentCheckError, match="respects masks"):
        gg.check_agent(IgnoresMasks(), env)


def test_check_agent_does_not_modify_valid_agent():
    gg.check_agent(agent := ValidAgent())
    assert not vars(agent)


def test_check_agent_lists_all_failures_in_one_error():
    class InvalidAgent(IgnoresMasks, IgnoresSeed):
        pass

    with pytest.raises(
        AgentCheckError, match=r"InvalidAgent fails 2 .*\n- respects .*\n- is deterministic"
    ):
        gg.check_agent(InvalidAgent())


@pytest.mark.parametrize(
    ("value", "message"), [(ValidAgent, "is a class"), (3, "lacks reset, act")]
)
def test_check_agent_rejects_non_agents(value, message):
    with pytest.raises(TypeError, match=message):
        gg.check_agent(value)
