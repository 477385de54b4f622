from freshper.policy.kernels import multiply_in_float32  # noqa  # MOVED
