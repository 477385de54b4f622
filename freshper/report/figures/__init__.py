"""The figures of a report. Each function yields plots, and those that show a finished run are written."""
