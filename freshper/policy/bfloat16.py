from freshper.policy.kernels import multiply_in_float32 as multiply_in_float32  # MOVED
