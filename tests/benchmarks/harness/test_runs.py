from benchmarks.harness.runs import Run


def test_time_limit_stops_training():
    curve = Run("timed", "ppo", "CartPole-v1", 0, 1_000_000, seconds=0).execute()["curve"]
    assert [point["steps"] for point in curve] == [1]
