defaults:
  - base
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none
  - _self_

hydra:
  searchpath:
    - pkg://post_training

algorithm: grpo

grpo:
  clip_epsilon: 0.2
  entropy_coeff: 0.0
