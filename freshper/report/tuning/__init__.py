from types import SimpleNamespace  # MOVED: this folder goes once tests call tables.leaderboard.tuning_table

from freshper.report.tables.leaderboard import tuning_table  # MOVED

tuning_report = lambda study, _: SimpleNamespace(tables={"tuning": tuning_table(study)})  # noqa  # MOVED
