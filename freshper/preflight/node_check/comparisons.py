from freshper.preflight.node_trial import compare_updates as compare_updates  # MOVED
