import json
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import gorthaur_gym as gg
from gorthaur_agents import Frozen, GorthaurEXP3, GorthaurWheel, LinUCB, load, save
from support import COMPILED_AGENTS, ROOT, make_small_env, parametrize_agents, play_rounds, run_cli

FIXTURES = ROOT / "tests" / "fixtures"
RESUME_SCRIPT = """
import json, pathlib, pickle, sys
from support import play_rounds
from gorthaur_agents import load
actions = {}
for path in pathlib.Path(sys.argv[1]).glob("*.agent"):
    env, context, info, decision = pickle.loads(path.with_suffix(".env").read_bytes())
    agent = load(path)
    agent.observe(context, decision.action, 1, decision=decision)
    actions[path.stem] = play_rounds(agent, env, context, info, 200)[0]
print(json.dumps(actions))
"""


class ConstantAgent:
    def reset(self, problem, seed=None):
        self.arm = 2

    def act(self, context, mask=None):
        return self.arm

    def observe(self, context, action, reward):
        pass


def test_load_resumes_in_new_process(tmp_path):
    nested = GorthaurWheel([GorthaurEXP3.paper(), Frozen("random")], warmup=3, theta="auto")
    expected = {}
    for index, agent in enumerate([*(make() for make in COMPILED_AGENTS), nested]):
        env = make_small_env(masked=True)
        agent.reset(gg.Problem.of(env), seed=0)
        _, context, info = play_rounds(agent, env, *env.reset(seed=0), 50)
        decision = agent.decide(context, info["action_mask"])
        save(agent, tmp_path / f"{index}.agent")
        (tmp_path / f"{index}.env").write_bytes(pickle.dumps((env, context, info, decision)))
        agent.observe(context, decision.action, 1, decision=decision)
        expected[str(index)] = play_rounds(agent, env, context, info, 200)[0]
    output = subprocess.check_output(
        [sys.executable, "-c", RESUME_SCRIPT, tmp_path], cwd=ROOT / "tests"
    )
    assert json.loads(output) == expected


@parametrize_agents
def test_pickle_resumes_identically(make):
    agent, env = make(), make_small_env()
    gg.run(env, agent)
    buffers = []
    data = pickle.dumps(agent, protocol=5, buffer_callback=buffers.append)
    clone = pickle.loads(data, buffers=[bytes(buffer.raw()) for buffer in buffers])  # read-only
    runs = [gg.run(env, candidate, seed=1, reset=False).actions for candidate in (agent, clone)]
    assert np.array_equal(*runs)


def test_save_preserves_settings_and_name_before_reset(tmp_path):
    save(GorthaurEXP3([LinUCB(alpha=2)], eta=0.5), tmp_path / "a")
    assert load(tmp_path / "a").name == "gorthaur-exp3:members=[linucb:alpha=2],eta=0.5"


@pytest.fixture
def saved_path(tmp_path):
    agent = LinUCB()
    gg.run("Control-v0", agent, horizon=500)
    save(agent, tmp_path / "linucb.agent")
    return tmp_path / "linucb.agent"


@pytest.mark.parametrize("fraction", [0, 0.3, 0.99])
def test_load_rejects_truncated_file(saved_path, fraction):
    saved_path.write_bytes(saved_path.read_bytes()[: int(fraction * saved_path.stat().st_size)])
    with pytest.raises(ValueError, match="truncated"):
        load(saved_path)


def test_load_rejects_newer_format(saved_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("gorthaur_agents.persistence.storage.FORMAT_VERSION", 99)
        save(LinUCB(), saved_path)
    with pytest.raises(ValueError, match="version 99, newer"):
        load(saved_path)


def test_save_failure_preserves_existing_file(saved_path, monkeypatch):
    def write_partially(file, **arrays):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    before = saved_path.read_bytes()
    monkeypatch.setattr(np, "savez_compressed", write_partially)
    with pytest.raises(OSError, match="No space"):
        save(LinUCB(alpha=3), saved_path)
    assert saved_path.read_bytes() == before
    assert list(saved_path.parent.iterdir()) == [saved_path]


def test_load_requires_allow_pickle_for_custom_agent(saved_path):
    agent = GorthaurEXP3([ConstantAgent(), LinUCB()])
    gg.run(make_small_env(), agent)
    save(agent, saved_path)
    with pytest.raises(ValueError, match="allow_pickle"):
        load(saved_path)
    runs = [
        gg.run(make_small_env(), candidate, reset=False)
        for candidate in (agent, load(saved_path, allow_pickle=True))
    ]
    assert np.array_equal(runs[0].actions, runs[1].actions)


@pytest.mark.parametrize("spec_template", ["{}", "frozen:agent={}"])
def test_cli_run_starts_from_saved_state(saved_path, spec_template):
    output = run_cli(
        "run", "Control-v0", spec_template.format(saved_path), "--horizon", 20, "--json"
    )
    assert json.loads(output.stdout)["accuracy"] == 1


@pytest.mark.parametrize(
    "path", sorted((FIXTURES / "agents-v1").glob("*.agent")), ids=lambda path: path.stem
)
def test_load_reads_format_1(path):
    """Each was saved after a run on `make_small_env()`, with one pending decision."""
    context = [1, 0, 1, 0, 0, 1]
    scores, decision = json.loads(path.with_suffix(".json").read_text())
    agent = load(path)
    assert agent.scores(context) == pytest.approx(scores)
    agent.observe(context, decision[0], 1, decision=gg.Decision(*decision))
    assert gg.run(make_small_env(), agent, reset=False).engine == "compiled"


def test_save_preserves_arm_names_and_encoder(tmp_path):
    def make_env(labels):
        table = pd.DataFrame({"town": ["Angers", "Nantes"], "plan": labels})
        return gym.make("Table-v0", dataset=gg.Dataset.from_labels(table, label="plan"), horizon=99)

    agent = LinUCB()
    gg.run(make_env(["b", "c"]), agent)
    save(agent, tmp_path / "a")
    loaded = load(tmp_path / "a")
    context = loaded.problem.encoder.apply(pd.DataFrame({"town": ["Nantes"]}))[0]
    assert loaded.problem.arm_names[loaded.act(context)] == "c"
    with pytest.raises(ValueError, match="the arms a have no unique match"):
        gg.run(make_env(["a", "b"]), Frozen(loaded))
