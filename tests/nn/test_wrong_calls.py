"""Habits from other engines get an error that shows the right call."""

import numpy as np
import pytest
from onnx_models import model_of, saved

import pvp.nn

MODEL = model_of("g (float[2] input) => (float[2] y) { y = Neg(input) }")
X = np.ones(2, np.float32)


@pytest.mark.parametrize("outputs", [None, ["y"]])
def test_run_takes_no_list_of_outputs(tmp_path, outputs):
    with pytest.raises(pvp.nn.InputError, match=r'write net.run\({"input": ...}\)'):
        pvp.nn.load(saved(MODEL, tmp_path)).run(outputs, {"input": X})


def test_run_takes_no_second_array(tmp_path):
    with pytest.raises(pvp.nn.InputError, match="Several inputs go in one dict"):
        pvp.nn.load(saved(MODEL, tmp_path)).run(X, X)


@pytest.mark.parametrize("load", [pvp.nn.load, pvp.nn.load_untrained])
@pytest.mark.parametrize("model", [MODEL, MODEL.SerializeToString()], ids=["proto", "bytes"])
def test_a_model_is_loaded_from_its_path(load, model):
    with pytest.raises(pvp.nn.ModelError, match=r'write pvp.nn.load\("model.onnx"\)'):
        load(model)
