"""The tables of a report, each made of frames, columns and notes as `cells.py` describes."""
