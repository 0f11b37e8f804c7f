"""Size limits, and output in legacy encodings."""

import os

import pytest

import gorthaur_gym as gg
from support import parametrize_agents, run_cli


@parametrize_agents
@pytest.mark.parametrize("shape", [(1, 10**10), (10**10, 2)])
def test_reset_rejects_oversized_problem(make, shape):
    with pytest.raises(ValueError, match="the limit is 8 GiB"):
        make().reset(gg.Problem(*shape))


@parametrize_agents
def test_add_arms_rejects_oversized_count(make):
    agent = make()
    agent.reset(gg.Problem(1, 2), seed=0)
    with pytest.raises(ValueError, match="the limit is 8 GiB"):
        agent.add_arms(10**10)
    assert len(agent.scores([1])) == 2


@pytest.mark.parametrize("arguments", [["list"], ["bench", "--help"]])
@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_commands_print_in_legacy_encoding(arguments, encoding):
    process = run_cli(
        *arguments, env=os.environ | {"PYTHONIOENCODING": encoding}, encoding=encoding
    )
    assert process.returncode == 0, process.stderr
    assert "agent" in process.stdout
