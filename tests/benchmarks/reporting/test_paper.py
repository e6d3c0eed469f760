from benchmarks.reporting.paper import group_runs_by_variant, render_experiment_table
from benchmarks.suites.tasks import MILLION
from tests.benchmarks.helpers import write_run


def test_reference_is_truncated_to_the_budget_of_the_ablation(tmp_path):
    for seed in (0, 1):
        write_run(tmp_path, "ppo_plus", "Hopper-v5", seed, {300_000: 10 + 2 * seed, MILLION: 99})
        write_run(tmp_path, "ppo_plus_no_entropy", "Hopper-v5", seed, {300_000: 4 * seed})
    rows = render_experiment_table("figure3", tmp_path).splitlines()
    assert rows[2] == "| Our defaults | - | - | **11** (10; 12) |"
    assert "| No entropy | - | - | **2** (0; 4) |" in rows


def test_shared_variant_is_restricted_to_the_tasks_of_each_grid(tmp_path):
    for task in ("Ant-v5", "Hopper-v5"):
        write_run(tmp_path, "ppo_normalized", task, 0, {200_000: 1})
    assert {run["task"] for run in group_runs_by_variant("figure1", tmp_path)["PPO"]} == {"Hopper-v5"}
