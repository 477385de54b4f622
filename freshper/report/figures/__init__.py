"""The figures of a report. Each function yields the plots that have something to show."""
