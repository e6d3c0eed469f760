import pytest

from benchmarks.reporting.breadth import render_breadth_table
from benchmarks.suites.tasks import BREADTH_STEPS, SEEDS
from tests.benchmarks.helpers import parse_rows, write_run


def write_task(results_directory, task, random_return, curves_by_label):
    """Write three identical seeds of each agent, evaluated at each quarter of the budget."""
    evaluation_steps = [BREADTH_STEPS[task] * quarter // 4 for quarter in (1, 2, 3, 4)]
    for seed in SEEDS:
        write_run(results_directory, "random", task, seed, {0: random_return})
        for label, returns in curves_by_label.items():
            write_run(results_directory, label, task, seed, dict(zip(evaluation_steps, returns, strict=True)))


def get_rows(results_directory):
    return {row[0]: row for row in parse_rows(render_breadth_table(results_directory))}


@pytest.mark.parametrize(
    ("random_return", "returns", "expected"),
    [
        (-500, [-400, -300, -350, -200], ["1.50", "0.50"]),
        (-500, [-500, -450, -350, -400], ["0.50", "not reached"]),
        (-300, [-400, -300, -350, -200], ["-", "-"]),
    ],
    ids=["ahead", "behind", "peer_equals_random"],
)
def test_score_and_step_fraction_use_the_final_return_of_the_best_peer(tmp_path, random_return, returns, expected):
    curves = {"ppo_plus": returns, "ppo_default": [-100, -100, -100, -400], "ppo_tuned": [-500, -500, -500, -300]}
    write_task(tmp_path, "Acrobot-v1", random_return, curves)
    assert get_rows(tmp_path)["Acrobot-v1"][-3:] == ["Tuned PPO", *expected]


def test_median_includes_tasks_that_never_reach_the_peer(tmp_path):
    curves_by_task = {"FrozenLake-v1": [0, 0, 0, 0.25], "Taxi-v4": [1, 1, 1, 2], "Inventory": [0, 0, 0.5, 0.5]}
    for task, returns in curves_by_task.items():
        write_task(tmp_path, task, 0, {"ppo_plus": returns, "ppo_default": [0.5] * 4})
    rows = get_rows(tmp_path)
    assert rows["Median of 3 tasks"][-2:] == ["1.00", "0.75"]
    assert rows["FrozenLake-v1"][3] == "**0.25** (0.25; 0.25; 0.25)"


def test_summary_has_only_the_best_peer_and_the_comparable_tasks(tmp_path):
    write_task(tmp_path, "FrozenLake-v1", 0, {"ppo_plus": [1] * 4, "ppo_default": [0.25] * 4, "ppo_tuned": [0.5] * 4})
    rows = parse_rows(render_breadth_table(tmp_path, is_summary=True))
    assert [row[0] for row in rows] == ["FrozenLake-v1", "Median of 1 tasks"]
    assert rows[0][2:] == ["**1.00** (1.00; 1.00; 1.00)", "**0.50** (0.50; 0.50; 0.50)", "Tuned PPO", "2.00", "0.25"]
