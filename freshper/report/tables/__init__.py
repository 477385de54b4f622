"""The tables of a report. To add a column, add a line to the `cells` of its function."""
