import re
import sys

import cascades


def test_the_pipelines_find_what_the_plain_loops_find(data, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["cascades", "--images=2", "--rounds=1", "--threads=1"])
    cascades.main()
    assert set(re.findall(r"^\| (\w+) .*× \|$", capsys.readouterr().out, re.MULTILINE)) == set(cascades.JOBS)
