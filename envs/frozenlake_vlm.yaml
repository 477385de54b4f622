environment: freshper.envs.frozenlake:FrozenLake
label: {title: FrozenLake (vision), figure: vision, default_tau: 1000}
rules: {size: 4, hole_chance: 0.2, slippery: false, max_turns: 10, cell_pixels: 56}
iterations: 100
context: 4096
stop_strings: [</answer>]
group_size: 2
advantage_clip: 20
kl_loss: 0.05
kl_reward: 0.1
entropy_bonus: 0.01
scales:
  mini:
    rules: {max_turns: 5, cell_pixels: 7}
    warm_start: {learning_rate: 1e-3, reaches: 0.33}
  small:
    model: HuggingFaceTB/SmolVLM-256M-Instruct
    image_side: 512  # its own default would enlarge every picture to 17 tiles
  gpu:
    model: Qwen/Qwen2.5-VL-3B-Instruct
    lora_rank: 32  # training all of it needs more than 80 GB
    learning_rate: 3e-5
    gradient_checkpointing: true
    reply_tokens: 128  # for each move
  paper:
    model: Qwen/Qwen2.5-VL-3B-Instruct
    gradient_checkpointing: true
