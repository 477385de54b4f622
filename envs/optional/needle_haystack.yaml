# Needs the reasoning-gym extra and a pretrained model, so `envs: all` leaves it out.
reasoning_gym: needle_haystack
options: {min_num_statements: 5, max_num_statements: 5}
label: {title: Needle in a haystack}
system_prompt: |-  # examples in place of a warm start, whose weights would differ between processors
  Examples:
  Anna likes tea. Omar avoids chess.
  Who avoids chess? Reply only with a name.
  <answer>Omar</answer>

  Lena enjoys rowing. Paul fears owls.
  Who enjoys rowing? Reply only with a name.
  <answer>Lena</answer>
format_penalty: 0.15
stop_strings: [</answer>]
group_size: 4
advantage_clip: 20
scales:
  small: {warm_start: null, reply_tokens: 12}
