"""The tasks, step budgets and seeds of the grids."""

# Reported seeds are below 100. Tuning uses seeds from 100 up.
SEEDS = (0, 1, 2)
MILLION = 1_000_000

MUJOCO_TASKS = ("HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5", "Humanoid-v5", "Swimmer-v5")
EQUAL_TIME_TASKS = ("HalfCheetah-v5", "Hopper-v5", "Walker2d-v5")
VEC_NORMALIZE_STEPS = {"HalfCheetah-v5": 200_000, "Pendulum-v1": 50_000}
ZOO_ENTRY_STEPS = {
    "CartPole-v1": 10_000,
    "Acrobot-v1": 40_000,
    "Pendulum-v1": 40_000,
    "HalfCheetah-v5": 20_000,
    "Hopper-v5": 20_000,
}
BREADTH_STEPS = {
    # Sparse or goal-directed.
    "FrozenLake-v1": 50_000,
    "Taxi-v4": 100_000,
    "MountainCar-v0": 100_000,
    "MountainCarContinuous-v0": 50_000,
    "MiniGrid-LavaGapS5-v0": 50_000,
    "MiniGrid-DoorKey-5x5-v0": 50_000,
    "MiniGrid-Unlock-v0": 100_000,
    # Dense rewards, discrete actions.
    "CartPole-v1": 50_000,
    "Acrobot-v1": 50_000,
    "LunarLander-v3": 100_000,
    "MinAtar-Breakout": 100_000,
    "MinAtar-SpaceInvaders": 100_000,
    "IdentityMultiDiscrete": 20_000,
    # Continuous actions.
    "Pendulum-v1": 100_000,
    "Inventory": 50_000,
    "DMC-cheetah-run": 100_000,
    "DMC-cartpole-swingup_sparse": 100_000,
}


def get_ppo_plus_settings(task: str) -> dict[str, float]:
    """Return the arguments of PPOPlus that differ from its defaults on ``task``."""
    return {"gamma": 0.999} if task == "Swimmer-v5" else {}
