"""Generating while training: batches that older weights play (`lag`), and processes that only play them.

The trainer asks `pipeline` for each batch. With `samplers`, the pipeline sends its requests to the `pool`,
which reaches each sampler's `process` over a `connection`. `launch` starts those processes.
"""
