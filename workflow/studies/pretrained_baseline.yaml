# A check on the baseline of `pretrained`, whose tuned learning rate is unstable. docs/pretrained.md explains it.
# It takes about an hour on two cores.
extends: pretrained
methods: on_policy
tune: null
learning_rate: 2e-5  # the pilot's
