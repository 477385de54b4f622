from freshper.alarms import keep_warning
from freshper.report import draw
from freshper.results.merging import merge


def test_warnings_reach_the_report_and_outlast_publishing(study, figures, tmp_path_factory):
    runs = [study.add(method, [0.2, 0.2, 0.2]) for method in ("on_policy", "epochs", "per")]
    for run in runs:
        start = '{"commit": null, "packages": {}}'
        (run / "provenance.json").write_text(f'{{"format": 1, "fingerprints": {{}}, "starts": [{start}]}}')
    assert "Warning" not in study.report() + study.text("report.html")
    for run in runs[:2]:
        keep_warning(run, "Warning: =2 rows of <script> | were skipped.")
    published = tmp_path_factory.mktemp("published")
    merge(study.folder, published, episodes=False)
    who = "Warning from 2 runs (On-policy on GSM8K; Epochs on GSM8K): =2 rows of "
    assert f"{who}<script> | were skipped." in " ".join(draw(published, published / "figures").split())
    for table in ("main", "leaderboard"):
        assert rf"- {who}\<script\> \| were skipped." in (published / f"tables/{table}.md").read_text()
    assert f"{who}&lt;script&gt; | were" in (published / "report.html").read_text().partition("<main>")[0]
