"""Third-party agents: loading by entry point or module:Class, and errors in members."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import LEE, GorthaurEXP3, GorthaurWheel, LinUCB, MemberError
from support import make_small_env, run_cli

MODULE_SOURCE = '''
class ConstantAgent:
    """Select a constant arm."""

    def __init__(self, arm=0):
        self.arm = arm

    def reset(self, problem, seed=None):
        pass

    def act(self, context, mask=None):
        return self.arm

    def observe(self, context, action, reward):
        pass


class ContextIndexAgent(ConstantAgent):
    def act(self, context, mask=None):
        return list(context).index(1)
'''


@pytest.fixture
def plugin_directory(tmp_path):
    (tmp_path / "plugin.py").write_text(MODULE_SOURCE)
    return tmp_path


@pytest.fixture
def plugin_environ(plugin_directory):
    """Return environment variables that add a distribution with two entry points to the path."""
    dist_info = plugin_directory / "plugin-1.0.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1.0\n")
    entries = "[gorthaur_gym.agents]\nconstant = plugin:ConstantAgent\nbroken = absent:Agent\n"
    (dist_info / "entry_points.txt").write_text(entries)
    return os.environ | {"PYTHONPATH": str(plugin_directory)}


def run_console_script(cwd, *arguments):
    """Run the console script, for which Python does not add the working directory to the path."""
    command = [Path(sys.executable).with_name("gorthaur"), *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)


def test_entry_point_accepts_settings(plugin_environ):
    agent = "gorthaur-exp3:members=[constant:arm=2,ucb1]"
    process = run_cli("run", "Control-v0", agent, "--horizon", 100, "--json", env=plugin_environ)
    members = json.loads(process.stdout)["members"]
    assert [row["member"] for row in members] == ["ConstantAgent", "ucb1"]


def test_list_command_shows_valid_and_broken_entry_points(plugin_environ):
    listing = run_cli("list", env=plugin_environ).stdout
    assert "Select a constant arm." in listing
    assert "cannot be loaded: No module named 'absent'" in listing


def test_run_command_imports_from_working_directory(plugin_directory):
    arguments = "run", "Control-v0", "plugin:ContextIndexAgent", "--horizon", "50", "--json"
    process = run_console_script(plugin_directory, *arguments)
    assert json.loads(process.stdout)["accuracy"] == 1


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ("plugin:MissingAgent", "has no attribute 'MissingAgent'"),
        ("absent:ContextIndexAgent", "No module named 'absent'"),
        ("plugin:ConstantAgent:arms=1", "did you mean arm?"),
        (
            "plugin:ConstantAgent:arm=9",
            "ConstantAgent played an invalid arm (action must be an integer from 0 to 3",
        ),
    ],
)
def test_run_command_prints_single_line_error(plugin_directory, agent, message):
    process = run_console_script(plugin_directory, "run", "Control-v0", agent)
    assert process.returncode == 1
    [line] = process.stderr.splitlines()
    assert message in line


def test_check_command_reports_violations(plugin_directory):
    process = run_console_script(plugin_directory, "check", "plugin:ConstantAgent")
    [failure_line] = [line for line in process.stdout.splitlines() if "FAILED" in line]
    assert "respects masks" in failure_line
    assert process.returncode == 1
    assert process.stderr == "error: ConstantAgent fails 1 of the checks\n"


def test_check_command_passes_conforming_agent():
    process = run_cli("check", "ucb1", "--env", "Control-v0")
    assert process.returncode == 0
    assert " ok " in process.stdout


class FailingAgent:
    """Valid until its third `act`, which is round 5 for the second of two members."""

    def __init__(self, action=0, failing_method=None):
        self.action, self.failing_method = action, failing_method

    def reset(self, problem, seed=None):
        self.act_count = 0

    def act(self, context, mask=None):
        self.act_count += 1
        if self.act_count < 3:
            return 0 if mask is None else mask.argmax()
        if self.failing_method == "act":
            raise KeyError("injected")
        return self.action(mask) if callable(self.action) else self.action

    def observe(self, context, action, reward):
        if self.act_count == 3 and self.failing_method == "observe":
            raise KeyError("injected")


MEMBER_ERROR_PREFIX = r"member 1 \(FailingAgent\) failed in round 5: "


@pytest.mark.parametrize("portfolio", [GorthaurEXP3, GorthaurWheel])
@pytest.mark.parametrize("method", ["act", "observe"])
def test_member_error_reports_exception_and_round(portfolio, method):
    with pytest.raises(MemberError, match=MEMBER_ERROR_PREFIX + "KeyError: 'injected'") as excinfo:
        gg.run("Control-v0", portfolio([LinUCB(), FailingAgent(failing_method=method)]))
    assert isinstance(excinfo.value.__cause__, KeyError)


@pytest.mark.parametrize("action", [-1, 4, 1.5, None, "1", [1], np.nan])
def test_member_error_reports_invalid_action_and_round(action):
    with pytest.raises(MemberError, match=MEMBER_ERROR_PREFIX + ".*an integer from 0 to 3"):
        gg.run("Control-v0", GorthaurEXP3([LinUCB(), FailingAgent(action)]))


def test_member_error_reports_masked_action_and_round():
    with pytest.raises(MemberError, match=MEMBER_ERROR_PREFIX + ".*played the masked arm"):
        gg.run(
            make_small_env(masked=True, n_arms=20),
            GorthaurEXP3([LinUCB(), FailingAgent(np.argmin)]),
        )


def test_member_error_reports_nested_portfolio():
    with pytest.raises(MemberError, match=r"member 0 \(lee.* member 1 \(FailingAgent\)"):
        gg.run("Control-v0", GorthaurEXP3([LEE([LinUCB(), FailingAgent(-1)]), "ucb1"]))


def test_builtin_members_stay_compiled_with_python_member():
    def record_call(frame, *_):
        if frame.f_code.co_name in ("act", "observe"):
            called_from_python.add(type(frame.f_locals["self"]))

    agent, called_from_python = GorthaurEXP3([LinUCB(), FailingAgent(), "ucb1"]), set()
    agent.reset(gg.Problem(4, 4), seed=0)
    sys.setprofile(record_call)
    try:
        result = gg.run("Control-v0", agent, horizon=300, reset=False)
    finally:
        sys.setprofile(None)
    assert result.members.accuracy[0] > 0.8
    assert called_from_python == {GorthaurEXP3, FailingAgent}
