defaults:
  - base
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none
  - _self_

hydra:
  searchpath:
    - pkg://post_training

algorithm: expert_iteration

expert_iteration:
  top_k: 4  # the most responses kept for one prompt
