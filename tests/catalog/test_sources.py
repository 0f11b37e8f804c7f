"""The download addresses of the real datasets."""

from gorthaur_gym.catalog.sources import SOURCES


def test_pmlb_sources_list_default_branch_first():
    [file] = SOURCES["letter"].files
    assert len(file.urls) == 2
    assert (
        file.urls[0]
        == "https://github.com/EpistasisLab/pmlb/raw/master/datasets/letter/letter.tsv.gz"
    )
