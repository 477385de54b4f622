"""Checks to run before GPU hours are spent: the doctor, the node check and costs."""
