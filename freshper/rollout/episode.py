from freshper.rollout.collector import Episode as Episode  # MOVED
