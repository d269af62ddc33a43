import re

from doc_examples import ROOT, run_page


def test_the_examples(write_config, tmp_path):
    manual = (ROOT / "docs/config.md").read_text(encoding="utf-8")
    (tmp_path / "edges.json").write_text(re.search(r'title="edges.json"\n(.*?)```', manual, re.DOTALL)[1])
    run_page("docs/view.md", tmp_path)
    assert "traceEvents" in (tmp_path / "trace.json").read_text()
    assert "threshold1" in (tmp_path / "pvp.schema.json").read_text()
