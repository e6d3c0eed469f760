"""``rl_zoo3 train --algo ppo_plus -conf sb3_ppo_plus.zoo.paper_gamma_099``"""

from sb3_ppo_plus.presets import PAPER_GAMMA_099
from sb3_ppo_plus.zoo import create_preset_config

hyperparams = create_preset_config(PAPER_GAMMA_099)
