from benchmarks.suites.grids import create_equal_time_runs
from benchmarks.suites.tasks import MILLION
from tests.benchmarks.helpers import write_run


def test_time_limit_is_the_mean_duration_of_a_complete_set_of_1m_step_runs(tmp_path, capsys):
    for task, durations in {"HalfCheetah-v5": (90, 80, 130), "Hopper-v5": (200, 210, 220), "Walker2d-v5": (300,)}.items():
        write_run(tmp_path, "ppo_plus", task, 0, {MILLION // 2: 0}, seconds=1)
        for seed, seconds in enumerate(durations):
            write_run(tmp_path, "ppo_plus", task, seed, {MILLION: 0}, seconds)
    actual = {(run.task, run.seconds) for run in create_equal_time_runs(tmp_path)}
    assert actual == {("HalfCheetah-v5", 100), ("Hopper-v5", 210)}
    assert "Skipping Walker2d-v5" in capsys.readouterr().out
