# A check on the baseline of `pretrained`, whose tuned learning rate is unstable. See docs/findings.md.
# It takes about an hour on two cores.
extends: pretrained
methods: on_policy
tune: null
learning_rate: 2e-5  # the pilot's
