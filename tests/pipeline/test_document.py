import json5
import pytest

from pvp.pipeline import document
from pvp.pipeline.problems import Problems

TEXT = """// A comment: with "colons": and 'quotes
{a: 'it\\'s: "x"', /* b: 1 */ "c:": ["http://host", {d: 0x10, e: .5,},], f: "\\\\", %s}"""


def read(folder, text):
    (folder / "config.json5").write_text(text)
    return document.read_document(folder / "config.json5", Problems())


def test_sound_json5_never_needs_the_slow_parser(tmp_path, monkeypatch):
    expected = json5.loads(TEXT % "")
    monkeypatch.delattr(json5, "loads")
    assert read(tmp_path, TEXT % "") == expected


@pytest.mark.parametrize("again", ["a: 1", "'a': 1", '"\\u0061": 1'])
def test_a_repeated_key_is_noticed_among_other_colons(tmp_path, again):
    assert read(tmp_path, TEXT % again).repeated == ["a"]
