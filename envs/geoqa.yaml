environment: freshper.envs.maths:Maths
label: {title: GeoQA, figure: vision}
rules:
  data: {hub: leonardPKU/GEOQA_R1V_Train_8K}
  pictures: true
  max_turns: 3
iterations: 100
context: 4096
reply_tokens: 512
stop_strings: [</answer>]
group_size: 4
advantage_clip: 20
kl_loss: 0.05
kl_reward: 0.1
entropy_bonus: 0.01
scales:
  mini:
    data: {generator: "freshper.mini.problems:angle_problems"}
    warm_start: {learning_rate: 1e-3, reaches: 0.33}
    batch_size: 64
    learning_rate: 4e-4
  small:
    model: HuggingFaceTB/SmolVLM-256M-Instruct
    image_side: 512  # its own default would enlarge every picture to 17 tiles
  gpu:
    model: Qwen/Qwen2.5-VL-3B-Instruct
    lora_rank: 32  # training all of it needs more than 80 GB
    learning_rate: 3e-5
    gradient_checkpointing: true
  paper:
    model: Qwen/Qwen2.5-VL-3B-Instruct
    gradient_checkpointing: true
