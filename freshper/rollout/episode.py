from freshper.rollout.collector import Episode  # noqa  # MOVED
