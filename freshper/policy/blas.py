from freshper.policy.kernels import choose_blas  # noqa  # MOVED
