from freshper.training.warm_start import demonstration_episode as lesson  # noqa  # MOVED
