"""PPO+ in the RL Zoo, as ``--algo ppo_plus``."""

from collections.abc import Mapping
from functools import wraps
from pathlib import Path
from typing import Any

from sb3_ppo_plus.collection.masked_evaluation import attach_masks
from sb3_ppo_plus.ppo_plus import PPOPlus

ALGO = "ppo_plus"


def get_default_config_path() -> Path:
    """Return the path of our hyperparameters: in the package once installed, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return (package if (package / "hyperparams").is_dir() else package.parent) / "hyperparams" / f"{ALGO}.yml"


def create_preset_config(preset: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return a Zoo configuration that trains every task with a preset."""
    return {"default": {"policy": "MlpPolicy", "n_timesteps": 1_000_000, **preset}}


def register() -> None:
    """Add PPO+ to the Zoo. Importing the Zoo calls this, except where startup files are skipped (``pip install --target``)."""
    # Imported here, since importing the Zoo is what imports this module.
    import rl_zoo3
    from rl_zoo3 import ALGOS
    from rl_zoo3.exp_manager import ExperimentManager
    from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER

    from sb3_ppo_plus.zoo.search_space import convert_params, sample_params

    if ALGO in ALGOS:
        return
    ALGOS[ALGO] = PPOPlus
    HYPERPARAMS_SAMPLER[ALGO] = sample_params
    HYPERPARAMS_CONVERTER[ALGO] = convert_params
    initialize = ExperimentManager.__init__

    @wraps(initialize)
    def initialize_with_default_config(self: ExperimentManager, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)
        if self.algo == ALGO and kwargs.get("config") is None and not Path(self.config).exists():
            self.config = str(get_default_config_path())

    ExperimentManager.__init__ = initialize_with_default_config  # type: ignore[method-assign]
    create_test_env = rl_zoo3.create_test_env

    # The Zoo's enjoy calls predict() without action masks.
    @wraps(create_test_env)
    def create_masked_test_env(*args: Any, **kwargs: Any) -> Any:
        return attach_masks(create_test_env(*args, **kwargs))

    rl_zoo3.create_test_env = create_masked_test_env
