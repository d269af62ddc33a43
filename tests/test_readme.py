import cv2
import numpy as np
from builder import Builder
from doc_examples import run_page


def test_the_first_screen_runs(tmp_path):
    (tmp_path / "photos").mkdir()
    cv2.imwrite(str(tmp_path / "photos" / "cat.jpg"), np.eye(32, dtype=np.uint8) * 255)
    net = Builder(32, 32)
    (tmp_path / "net.onnx").write_bytes(
        net.to_onnx(net.global_average(net.conv(net.input, 8, 3))).SerializeToString()
    )
    assert [output.shape for output in run_page("README.md", tmp_path)["outputs"].values()] == [(1, 8)]
