"""The report's comparison across environments, and its tuned settings."""

import pytest

from browser import assert_valid_page, open_page
from gorthaur_gym.harness.benchmark import run_grid
from gorthaur_gym.report import write_report
from support import make_small_env

ACCURACIES = {"<i>best</i>": [0.5, 0.7, 0.9], "near": [0.49, 0.68, 0.87], "far": [0.21, 0.4, 0.59]}


@pytest.fixture(scope="module")
def results():
    envs = {"one": make_small_env(), "two": make_small_env()}
    results = run_grid(envs, dict.fromkeys(ACCURACIES, "random"), seeds=3, jobs=1)
    results.table["accuracy"] = [value for values in ACCURACIES.values() for value in values] * 2
    results.table["user_residuals"] = None  # they describe the replaced accuracies
    results.table["tuned_settings"] = ["alpha=0.5,name=<b>"] * 3 + [""] * 15
    return results


def test_report_shows_table_tests_diagram_and_tuned_settings(results, tmp_path):
    with open_page(write_report(results, tmp_path / "report.html")) as page:
        assert_valid_page(page)
        section = page.locator("#comparison")
        table = section.locator("table").first
        assert table.locator("thead th").all_inner_texts() == ["Agent", "one*", "two*"]
        assert table.locator("tbody th").all_inner_texts() == list(ACCURACIES)
        assert table.locator(".best").first.inner_text().split() == ["0.700", "±", "0.497"]
        assert table.locator("u").all_inner_texts() == ["0.680", "0.680"]
        assert section.locator("figcaption b").inner_text() == "Critical-difference diagram"
        assert "χ²(2) = 4.00, p = 0.135" in section.inner_text()  # exp(−4 / 2)
        assert "2/0/0" in section.inner_text()
        assert "tuned: alpha=0.5, name=<b>" in page.locator("#env-1").inner_text()
        assert "tuned:" not in page.locator("#env-2").inner_text()
