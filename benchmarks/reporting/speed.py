"""The tables of the speed suite."""

from itertools import product
from pathlib import Path

from benchmarks.harness.result_files import Result, read_result
from benchmarks.reporting.markdown import DISPLAY_NAMES, MISSING, render_table
from benchmarks.suites.speed_cases import PAPER_CASE_NAME

PPO_PLUS_LABELS = ("ppo_plus", "ppo_plus_compiled", "ppo_plus_eager", "paper_preset")


def format_warmup_seconds(rounds: list[Result], label: str) -> str:
    """Return the warm-up time of the first round, whose compilation cache is empty, and that of the last round."""
    if "warmup_seconds" not in rounds[0][label]:
        return MISSING
    return " / ".join(f"{rounds[index][label]['warmup_seconds']:,.0f}" for index in (0, -1))


def render_training_speed_table(device: str, results_directory: Path) -> str:
    rows = []
    for name, case in read_result(results_directory / f"speed_{device}.json").get("training", {}).items():
        agents = case["agents"]
        labels = [label for label in agents if label in PPO_PLUS_LABELS]
        peer_labels = [label for label in agents if label not in PPO_PLUS_LABELS]
        for label, peer_label in product(labels, peer_labels):
            rate, peer_rate = agents[label]["steps_per_second"], agents[peer_label]["steps_per_second"]
            rows.append(
                [
                    name,
                    f"{case['steps']:,}",
                    DISPLAY_NAMES[label],
                    DISPLAY_NAMES[peer_label],
                    f"{rate:,.0f} / {peer_rate:,.0f}",
                    f"{rate / peer_rate:.2f}",
                    f"{agents[label]['peak_mb']:,} / {agents[peer_label]['peak_mb']:,}",
                    format_warmup_seconds(case["rounds"], label),
                ]
            )
    header = ["Case", "Steps", "Agent", "Peer", "Steps/s, agent / peer", "Ratio", "Peak MB, agent / peer"]
    return render_table([*header, "Warm-up s, cold / cached"], rows)


def render_matmul_table(results_directory: Path) -> str:
    result, rows = read_result(results_directory / "speed_cpu.json"), []
    if "matmul" in result and PAPER_CASE_NAME in result.get("training", {}):
        flop_per_step, flop_per_second = result["matmul"]["flop_per_step"], result["matmul"]["flop_per_second"]
        rate = result["training"][PAPER_CASE_NAME]["agents"]["paper_preset"]["steps_per_second"]
        max_rate = flop_per_second / flop_per_step
        values = (flop_per_step / 1e6, flop_per_second / 1e9, max_rate, rate)
        rows.append([*(f"{value:,.0f}" for value in values), f"{rate / max_rate:.0%}"])
    return render_table(["MFLOP per step", "GFLOP/s of a large product", "Upper bound, steps/s", "Measured", "Ratio"], rows)


def render_call_latency_table(results_directory: Path) -> str:
    agents = read_result(results_directory / "speed_cpu.json").get("calls", {}).get("agents", {})
    rows = ([name, *(f"{latencies[name]:,.2f}" for latencies in agents.values())] for name in agents.get("ppo_plus", ()))
    return render_table(["Call", *(f"{DISPLAY_NAMES[label]}, ms" for label in agents)], rows)
