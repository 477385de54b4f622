"""The commands that surround training: report, status, doctor, play and init."""
