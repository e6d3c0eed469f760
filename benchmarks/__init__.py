"""Learning curves and timings of PPO+ and its peers: ``python -m benchmarks --help``."""
