from freshper.policy.kernels import choose_blas as choose_blas  # MOVED
