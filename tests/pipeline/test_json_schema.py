import re

import json5
import pytest
from doc_examples import ROOT
from jsonschema import Draft202012Validator
from pipelines import call, source

from pvp.pipeline.json_schema import config_schema


@pytest.fixture(scope="module")
def validator():
    schema = config_schema()
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_the_examples_and_the_manuals_configs_pass(validator):
    pages = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    texts = re.findall(r'^```json5 title=".*?"\n(.*?)^```', pages, re.MULTILINE | re.DOTALL)
    texts += [path.read_text(encoding="utf-8") for path in ROOT.glob("examples/*/*.json5")]
    assert len(texts) > 10
    for text in texts:
        validator.validate(json5.loads(text))


def test_the_long_form_passes(validator, data):
    configs = list(data.parent.glob("seeds/samples/config*.json"))
    assert configs
    for path in configs:
        validator.validate(json5.loads(path.read_text(encoding="utf-8")))


@pytest.mark.parametrize(
    "config",
    [
        {"node": []},
        {"nodes": [{"name": "a"}]},
        {"nodes": [call("a", "blur", parms={})]},
        {"nodes": [call("a", "blur", batch=0)]},
        {"nodes": [source("a", "imgae", "photos")]},
        {"nodes": [], "edges": ["a, b"]},
        {"nodes": [], "edges": [{"source": "a", "receiver": "b", "window": [1]}]},
    ],
)
def test_mistakes_do_not(validator, config):
    assert not validator.is_valid(config)
