environment: freshper.envs.maths:Maths
label: {title: GeoQA, figure: vision}
rules:
  data: {hub: leonardPKU/GEOQA_R1V_Train_8K}
  pictures: true
  max_turns: 3
iterations: 100
context: 4096
reply_tokens: 512
group_size: 4
advantage_clip: 20
kl_loss: 0.05
kl_reward: 0.1
entropy_bonus: 0.01
scales:
  mini:
    label: {title: GeoQA (generated)}
    data: {generator: "freshper.mini.problems:angle_problems"}
