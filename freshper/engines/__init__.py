"""A run's sampler and learner: the devices that they need, how they are built, and how ranks share them."""
