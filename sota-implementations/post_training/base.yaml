# ${by_model:A,B} is A for the built-in tiny model, and B once model.name is set.
# ${by_task:A,B} is A for a built-in task, and B once task.prompts is set.

run_dir: runs/${algorithm}-${now:%Y%m%d-%H%M%S}
mode: sync  # async generates in Ray actors while the trainer trains
seed: 0
device: ${by_model:cpu,auto}  # auto takes a GPU where there is one
resume: false  # true for the latest checkpoint in run_dir, or a checkpoint's path
halt: false  # true saves a checkpoint and stops once the doctor finds the run lost
doctor_config: null  # a TOML file, as for `torchrl-obs doctor --config`

halt_policy:  # null takes the value in doctor_config's [halt], or else HaltPolicy's default
  min_severity: null
  min_confidence: null
  patience: null  # optimizer steps
  signatures: null

model:
  name: null  # a Hugging Face chat model, by name or folder
  trust_remote_code: false

task:
  prompts: null  # a .jsonl or .txt file
  reward: null  # file.py:name or module:name
  eval_reward: null  # a second grader, which is logged and never trained on
  success_threshold: 1.0  # the reward that counts as a pass in rollout/pass_at_*

rollout:
  prompts_per_round: ${by_model:4,2}
  group_size: 8  # responses to each prompt
  max_new_tokens: ${by_model:3,${by_task:16,256}}
  temperature: 1.0

train:
  rounds: ${by_model:120,16}
  epochs: 1  # passes over each round's rollouts
  batch_size: ${by_model:16,8}  # rollouts in one optimizer step
  gradient_accumulation_steps: 1  # micro-batches that each batch is split into
  lr: ${by_model:1e-3,1e-5}
  max_grad_norm: 1.0
  kl_coeff: 0.0  # above 0, a frozen copy of the starting model is kept

ray:  # for mode=async
  address: null  # host:port or auto, to join a cluster; null starts Ray on this machine
  collectors: 1
  rounds_ahead: null  # how far generation may lead training; null is one round a collector
  weight_sync_every: 1  # rounds
  cpus_per_collector: 1
  gpus_per_collector: null  # null is 1 if the trainer is on a GPU, else 0
  files: []  # data files and folders that the reward function opens on a cluster
  start_timeout_s: 600

checkpoint:
  every: ${by_model:40,10}  # rounds
  keep: 2

profile:
  steps: []  # such as [3,4], to keep a Torch Profiler trace of each in run_dir
  memory: false  # with allocations
  stacks: false  # with Python's call stacks, which makes a trace several times larger

logger:
  backend: tensorboard  # tensorboard, wandb, csv or a list of them
  wandb_project: torchrl_obs
  wandb_id: null

# Hydra writes nothing: the recipe saves its config in run_dir.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${run_dir}
