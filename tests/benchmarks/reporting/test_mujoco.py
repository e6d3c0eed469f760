import pytest

from benchmarks.harness.result_files import write_result
from benchmarks.reporting.mujoco import plot_return_by_seconds, plot_return_by_steps, render_headline_table
from benchmarks.suites.tasks import MILLION
from tests.benchmarks.helpers import parse_rows, write_run


@pytest.mark.parametrize(
    ("normalized_returns", "expected"),
    [
        ((20, 30, 40), ["**30** (20; 30; 40)", "Normalised PPO", "0.40"]),
        ((1, 2, 24), ["**10** (9; 10; 11)", "Tuned PPO", "0.20"]),
        ((20, 30), ["**10** (9; 10; 11)", "Tuned PPO", "0.20"]),
    ],
    ids=["higher_mean", "lower_mean", "two_seeds"],
)
def test_headline_uses_the_better_ppo_with_three_seeds(tmp_path, normalized_returns, expected):
    for label, returns in {"ppo_tuned": (9, 10, 11), "ppo_normalized": normalized_returns}.items():
        for seed, value in enumerate(returns):
            write_run(tmp_path, label, "HalfCheetah-v5", seed, {MILLION: value})
    # Runs with another budget must not count.
    write_run(tmp_path, "ppo_normalized", "HalfCheetah-v5", 0, {250_000: 999})
    write_run(tmp_path, "ppo_plus", "HalfCheetah-v5", 0, {MILLION // 2: 7, MILLION: 8})
    rates = {"ppo_plus_compiled": 1000, "ppo_plus_eager": 500, "ppo_tuned": 400, "ppo_normalized": 800}
    agents = {label: {"steps_per_second": rate} for label, rate in rates.items()}
    write_result(tmp_path / "speed_cpu.json", {"training": {"HalfCheetah-v5": {"agents": agents}}})
    assert parse_rows(render_headline_table(tmp_path))[0] == ["HalfCheetah-v5", "**7** (7)", "**8** (8)", *expected]


def get_lines(panel):
    return {line.get_label(): line.get_xydata().tolist() for line in panel.lines}


def test_step_plot_shows_the_mean_and_range_of_each_agent(tmp_path):
    write_run(tmp_path, "ppo_plus", "Hopper-v5", 0, {100: 1, MILLION: 10})
    write_run(tmp_path, "ppo_plus", "Hopper-v5", 1, {100: 5, MILLION: 20})
    write_run(tmp_path, "ppo_normalized", "Ant-v5", 0, {100: 2, MILLION: 4})
    write_run(tmp_path, "ppo_normalized", "Ant-v5", 0, {100: 99, 250_000: 99})
    hopper, ant = plot_return_by_steps(tmp_path).axes
    assert (hopper.get_title(), get_lines(hopper)) == ("Hopper-v5", {"PPO+": [[100, 3], [MILLION, 15]]})
    assert (ant.get_title(), get_lines(ant)) == ("Ant-v5", {"Normalised PPO": [[100, 2], [MILLION, 4]]})
    band_vertices = set(map(tuple, hopper.collections[0].get_paths()[0].vertices))
    assert band_vertices == {(100, 1), (100, 5), (MILLION, 10), (MILLION, 20)}


def test_time_plot_excludes_other_hardware(tmp_path):
    write_run(tmp_path, "ppo_plus", "Hopper-v5", 0, {MILLION: 1}, seconds=30)
    write_run(tmp_path, "ppo_tuned", "Hopper-v5", 0, {MILLION: 2}, seconds=50)
    write_run(tmp_path, "ppo_tuned", "Hopper-v5", 1, {MILLION: 8}, seconds=90, hardware="CPU B")
    (panel,) = plot_return_by_seconds(tmp_path).axes
    assert get_lines(panel) == {"PPO+": [[30, 1]], "Tuned PPO": [[50, 2]]}
