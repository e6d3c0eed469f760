import re

import pytest
from PIL import Image

from benchmarks.harness.result_files import REPOSITORY_ROOT, RESULTS_DIRECTORY
from benchmarks.reporting.report import write_report
from benchmarks.suites.tasks import MILLION
from tests.benchmarks.helpers import write_run

PAGES = [
    path.relative_to(REPOSITORY_ROOT)
    for pattern in ("README.md", "benchmarks/*.md", "docs/*.md")
    for path in REPOSITORY_ROOT.glob(pattern)
]


@pytest.fixture(scope="module")
def regenerated_project(tmp_path_factory):
    """A report of the committed results, generated from pages with empty tables and without figures."""
    project_directory = tmp_path_factory.mktemp("project")
    for page in PAGES:
        text = re.sub(r"(?s)(<!-- table: \w+ -->\n).*?(<!-- end -->)", r"\1\2", (REPOSITORY_ROOT / page).read_text())
        (project_directory / page).parent.mkdir(exist_ok=True)
        (project_directory / page).write_text(text)
    write_report(RESULTS_DIRECTORY, project_directory)
    return project_directory


def read_figure_digests(project_directory):
    digests = {}
    for path in (project_directory / "docs" / "figures").iterdir():
        with Image.open(path) as image:
            digests[path.name] = image.info["DataDigest"]
    return digests


def test_committed_tables_match_the_results(regenerated_project):
    for page in PAGES:
        assert (REPOSITORY_ROOT / page).read_text() == (regenerated_project / page).read_text(), page


def test_committed_figures_match_the_results(regenerated_project):
    assert read_figure_digests(REPOSITORY_ROOT) == read_figure_digests(regenerated_project)


def test_pages_reference_exactly_the_generated_figures(regenerated_project):
    referenced = {name for page in PAGES for name in re.findall(r"figures/(\w+\.png)", (REPOSITORY_ROOT / page).read_text())}
    assert referenced == set(read_figure_digests(regenerated_project))


def test_figure_digest_depends_on_the_plotted_returns(tmp_path):
    digests = []
    for final_return in (10, 10, 11):
        write_run(tmp_path / "results", "ppo_tuned", "Hopper-v5", 0, {100: 1, MILLION: final_return})
        write_report(tmp_path / "results", tmp_path)
        digests.append(read_figure_digests(tmp_path)["return_by_steps.png"])
    assert digests[0] == digests[1] != digests[2]
