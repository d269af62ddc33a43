import pickle

import pytest

from pvp import Detections

FOUND = Detections([[0, 0, 4, 4], [2, 2, 9, 9]], score=[0.25, 0.75], label=["cat", "dog"], age=[3, 5])


def test_every_column_survives_selection_and_replacement():
    best = FOUND[FOUND.score > 0.5].replace(track_id=[7], score=None)
    assert best.rows() == [{"xyxy": [2, 2, 9, 9], "label": "dog", "age": 5, "track_id": 7}]
    assert best.score is None and FOUND[1] == FOUND[1:] != FOUND


def test_nothing_found_is_a_value():
    assert len(Detections()) == len(FOUND[[]]) == 0 and Detections().xyxy.shape == (0, 4)


def test_columns_are_read_only_and_of_one_length():
    with pytest.raises(ValueError, match="read-only"):
        FOUND.xyxy[0] = 1
    with pytest.raises(ValueError, match="2 boxes"):
        FOUND.replace(age=[1])


def test_detections_can_be_pickled():
    assert pickle.loads(pickle.dumps(FOUND)) == FOUND
