# PPOPlus needs no tuning and normalises by itself, so most entries set only the budget.
default: &default
  policy: MlpPolicy
  n_timesteps: !!float 1e6

atari:
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  policy: CnnPolicy
  n_envs: 8
  n_timesteps: !!float 1e7
  learning_rate: lin_2.5e-4
  critic_learning_rate: !!float 2.5e-4

# MuJoCo
Ant-v5: *default
HalfCheetah-v5: *default
Hopper-v5: *default
Humanoid-v5: *default
Walker2d-v5: *default

Swimmer-v5:
  <<: *default
  # A stroke pays off only after hundreds of steps.
  gamma: 0.999

# Classic control
CartPole-v1: &short
  <<: *default
  n_timesteps: !!float 5e4

Pendulum-v1: *short

Acrobot-v1:
  <<: *default
  n_timesteps: !!float 1e5

MountainCar-v0:
  <<: *default
  n_timesteps: !!float 3e5

MountainCarContinuous-v0: *short

LunarLander-v3:
  <<: *default
  n_timesteps: !!float 3e5

# The Zoo's tasks without velocities, which need memory
CartPoleNoVel-v1: &recurrent
  policy: MlpLstmPolicy
  n_timesteps: !!float 5e4

PendulumNoVel-v1: *recurrent

MountainCarNoVel-v0: &recurrent_long
  <<: *recurrent
  n_timesteps: !!float 3e5

MountainCarContinuousNoVel-v0:
  <<: *recurrent
  n_timesteps: !!float 1e5

LunarLanderNoVel-v3: *recurrent_long
LunarLanderContinuousNoVel-v3: *recurrent_long
