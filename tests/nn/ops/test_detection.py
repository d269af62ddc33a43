import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pvp.nn.ops.detection import SelectDetections


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def one_at_a_time(op, boxes, scores):
    found = []
    for label in range(1, scores.shape[1]):
        kept, threshold = [], op.overlap
        ranked = sorted(np.flatnonzero(scores[:, label] > op.threshold), key=lambda i: -scores[i, label])
        for i in ranked[: op.top_k]:
            if all(overlap(boxes[i], boxes[j]) <= threshold for j in kept):
                kept.append(i)
                threshold *= op.eta if threshold > 0.5 else 1
        found += [(0, label, scores[i, label], *boxes[i]) for i in kept]
    best = sorted(found, key=lambda row: -row[2])[: op.keep_top_k]
    return np.float32(sorted(best, key=lambda row: row[1]) or [(0, *[-1] * 6)])


@given(
    st.builds(
        SelectDetections,
        threshold=st.sampled_from([0.0, 0.5, 2.0]),
        overlap=st.sampled_from([0.1, 0.6]),
        top_k=st.sampled_from([None, 3, 60]),
        keep_top_k=st.sampled_from([None, 1, 8, 100]),
        eta=st.sampled_from([1.0, 1.0, 0.97]),
    ),
    st.sampled_from([1, 20, 140]),
)
def test_selection_is_that_of_the_plain_algorithm(op, count):
    random = np.random.default_rng(count)
    corners, scores = random.random((count, 2), np.float32), random.random((count, 3), np.float32)
    boxes = np.hstack([corners, corners + 1])
    (rows,) = op.evaluate(boxes[None, :, None], scores[None])
    np.testing.assert_array_equal(rows[0, 0], one_at_a_time(op, boxes, scores))
