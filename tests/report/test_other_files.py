from concurrent.futures import ThreadPoolExecutor

import pytest
from support import command


def test_a_report_removes_its_own_stale_figures_and_none_of_the_users(study, figures):
    study.add_swept("fifo", 0.5)
    swept = study.add_swept("fifo", 0.6, capacity=64)
    study.report()
    caption = (study.figures / "sweep_capacity.tex").read_text()
    names = ["sweep_capacity_final.png", "sweep_capacity_final.tex", "heatmap_mine.png", "decay.pdf", "notes"]
    own = [*(study.figures / name for name in names), study.folder / "tables/decay.tex"]
    for path in own:
        path.write_text(caption)
    (swept / "spec.yaml").unlink()
    study.report()
    assert not list(study.figures.glob("sweep_capacity.*"))
    assert [path.read_text() for path in own] == [caption] * len(own)


@pytest.mark.slow
def test_reports_at_once_all_succeed(study):
    study.add("on_policy", [0.1, 0.2, 0.3])
    with ThreadPoolExecutor() as threads:
        first, *others = threads.map(lambda _: command("freshper", "report", study.folder), range(3))
    assert "Main results" in first and others == [first, first]
    assert not list(study.folder.rglob("*.partial"))
