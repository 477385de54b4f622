"""`freshper check-node`: a short real run of each of the paper's models, with random weights."""
