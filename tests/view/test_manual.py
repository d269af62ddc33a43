import re
from types import SimpleNamespace

from doc_examples import ROOT, other_blocks, run_page

from pvp.cli.timing_table import print_timings
from pvp.pipeline.timing import Tally


def test_the_examples(write_config, tmp_path):
    manual = (ROOT / "docs/config.md").read_text(encoding="utf-8")
    (tmp_path / "edges.json").write_text(re.search(r'title="edges.json"\n(.*?)```', manual, re.DOTALL)[1])
    run_page("docs/view.md", tmp_path)
    assert "traceEvents" in (tmp_path / "trace.json").read_text()
    assert "threshold1" in (tmp_path / "pvp.schema.json").read_text()


def test_the_table_is_what_a_run_prints(capsys):
    each = {"save": 6.72, "edges": 6.7, "src (decoding)": 3.5, "soft": 1.04, "src": 0.767}
    tallies = {name: Tally(377, 0.377 * ms, lanes=1 if name == "save" else None) for name, ms in each.items()}
    timings = SimpleNamespace(tallies=tallies, seconds=3.21, workers=4)
    print_timings(SimpleNamespace(timings=timings, items=377, dropped=0, failed=0))
    shown = dict(other_blocks("docs/view.md"))["text"]
    assert capsys.readouterr().err.replace("─", "").split() == shown.replace("─", "").split()
