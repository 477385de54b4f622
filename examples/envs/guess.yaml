environment: guess:Guess
label: {title: Guess the number}
rules: {max_turns: 4, format_penalty: 0.1}
group_size: 4
scales:
  mini:
    warm_start: {reaches: 0.2, check_every: 2}
