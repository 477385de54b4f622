"""Training one run. Read `train.py`, which checks the run, then `loop.py`, then `trainer.py`."""
