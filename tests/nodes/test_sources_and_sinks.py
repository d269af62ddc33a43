import json
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps
from pipelines import call, column, load, problems, results, source

import pvp
from pvp.outputs import JOURNAL
from pvp.pipeline.loading import NEW_FOLDER

NAMES = ["b2.png", "B10.PNG", "sub/é 1.png"]


def picture(seed, dtype=np.uint8, channels=3):
    return np.random.default_rng(seed).integers(0, 256, (12, 16, channels)).astype(dtype).squeeze()


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos/sub").mkdir(parents=True)
    for seed, name in enumerate(NAMES):
        Image.fromarray(picture(seed)[..., ::-1]).save(f"photos/{name}", "png")
    for stray in ("notes.txt", "._b2.png", "Thumbs.db"):
        Path("photos", stray).write_text("not an image")
    Path("list.txt").write_bytes("\ufeffphotos/B10.PNG\r\n\r\n photos/b2.png \r\n".encode())


def written(folder="out"):
    return sorted(
        str(path.relative_to(folder))
        for path in Path(folder).rglob("*")
        if path.is_file() and path.name != JOURNAL
    )


def saving(where="photos", **params):
    return load([source("src", "image", where), call("save", "write_images", params=params)], "src -> save")


@pytest.mark.parametrize(
    ("where", "seeds"),
    [("photos", [0, 1, 2]), ("photos/**/*.png", [0, 2]), ("list.txt", [1, 0]), ("photos/b2.png", [0])],
)
def test_files_come_in_natural_order_as_bgr(where, seeds):
    got = results(load([source("src", "image", where)]))
    assert [result.item.path for result in got] == [f"photos/{NAMES[seed]}" for seed in seeds]
    for result, seed in zip(got, seeds):
        np.testing.assert_array_equal(result["src.image"], picture(seed))


def test_what_earlier_runs_wrote_to_their_default_folder_is_not_read():
    for _ in range(2):
        assert len(results(saving("."), out=NEW_FOLDER)) == 3
    assert len(written("runs")) == 6


def test_a_lone_image_repeats_and_the_folder_names_the_item():
    got = results(load([source("one", "image", "photos/b2.png"), source("all", "image", "photos")]))
    assert [result.item.relative for result in got] == NAMES
    assert all((result["one.image"] == picture(0)).all() for result in got)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("fotos", 'Did you mean "photos"?'),
        ("photos/*.jpg", "nothing to read"),
        ("rtsp://me:secret@cam", "fill the disk"),
    ],
)
def test_a_source_with_nothing_in_it_is_a_problem(where, message):
    (problem,) = problems([source("src", "image", where)])
    assert message in problem and "secret" not in problem


def test_half_a_jpeg_fails_its_item_alone():
    data = cv2.imencode(".jpg", cv2.resize(picture(0), (320, 240)))[1].tobytes()
    Path("photos/a.jpg").write_bytes(data[: len(data) // 2])
    errors = [result.error for result in results(load([source("src", "image", "photos")]))]
    assert "cut off" in errors[0].message and errors[1:] == [None] * 3


@pytest.mark.parametrize("read", ["color", "unchanged"])
@pytest.mark.parametrize("name", ["turned.jpg", "turned.png", "turned.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_are_upright(name, read, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(picture(0)).save(name, exif=exif)
    (got,) = column(load([source("src", "image", name, read=read)]), "src.image")
    expected = np.asarray(ImageOps.exif_transpose(Image.open(name)))[..., ::-1]
    np.testing.assert_allclose(got.astype(int), expected, atol=2)


@pytest.mark.parametrize(
    ("dtype", "channels"), [(np.uint16, 1), (np.uint8, 4), (np.float32, 3), (np.uint8, 2)]
)
def test_an_image_result_is_saved_without_loss(dtype, channels):
    image = picture(0, dtype, channels)
    (result,) = results(load([source("src", "image")]), {"src": [image]}, out="out")
    path = json.loads(result.to_json())["src.image"]
    kind = "tensor" if path.endswith(".npy") else "image"
    (again,) = column(load([source("src", kind, path, read="unchanged")]), f"src.{kind}")
    np.testing.assert_array_equal(again, image, strict=True)


def test_results_of_files_with_one_stem_do_not_collide():
    cv2.imwrite("photos/b2.jpg", picture(0))
    results(load([source("src", "image", "photos/b2.*")]), out="out")
    assert written() == ["src.image/b2.jpg.png", "src.image/b2.png"]


@pytest.mark.parametrize(
    ("where", "params", "expected"),
    [
        ("photos", {}, [f"save/{name}" for name in NAMES]),
        ("photos/sub", {"folder": "x", "format": "jpg"}, ["x/é 1.jpg"]),
        ("photos/sub", {"name": "{stream}-{stem}-{frame:02}.bmp"}, ["save/sub-é 1-00.bmp"]),
        ({"l": "photos/sub", "r": "photos/sub"}, {}, ["save/l/é 1.png", "save/r/é 1.png"]),
    ],
)
def test_written_images_are_named_after_their_source(where, params, expected):
    results(saving(where, **params), out="out")
    assert written() == sorted(expected)


def test_nothing_is_replaced_unasked_and_an_input_never():
    results(saving(), out="out")
    with pytest.raises(pvp.PvpError, match=r"holds an earlier run.*--overwrite"):
        results(saving(), out="out")
    Path("out", JOURNAL).unlink()
    assert all("--overwrite" in result.error.message for result in results(saving(), out="out"))
    assert not any(result.error for result in results(saving(), out="out", overwrite=True))
    onto_inputs = results(saving(folder="."), out="photos", overwrite=True)
    assert all("is an input" in result.error.message for result in onto_inputs)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_collision_is_an_error(overwrite):
    got = results(saving(name="same.png"), out="out", overwrite=overwrite)
    assert sum(not result.error for result in got) == 1 and written() == ["save/same.png"]


def test_no_name_leads_out_of_the_folder():
    assert (
        "must stay inside"
        in problems([source("i", "image"), call("s", "write_images", params={"name": "../x"})], "i -> s")[0]
    )
    (result,) = results(saving({"../up": "photos/sub"}, name="{stream}/a"), out="out")
    assert "leads outside" in result.error.message


@pytest.mark.parametrize(
    "name", ["..", "../..", "../up", "a/../../..", "{here}/far", "~", "~/x", "${HOME}", ""]
)
def test_no_name_of_a_stream_node_or_output_writes_outside(name, tmp_path, monkeypatch):
    name = name.replace("{here}", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("photos/sub/...png").write_bytes(Path("photos/sub/é 1.png").read_bytes())  # Its stem is "..".
    Path("photos/up.txt").write_text("../photos/sub/...png\n../photos/sub/é 1.png")
    src = source("src", "image", {name: "photos/up.txt", "other": "photos/sub"})
    sinks = [("write_images", {}), ("write_video", {}), ("write_jsonl", {})]
    sinks += [("write_images", {"name": text}) for text in ("{stream}/{frame}", "{stem}/{stem}/{stem}/x")]
    sinks += [("write_video", {"path": text}) for text in ("{stream}.mp4", "v/{stream}/{stream}/x.mp4")]
    node = name if name in ("~", "${HOME}") else "sink"
    before = written(".")
    for at, (func, params) in enumerate(sinks):
        pipeline = load([src, call(node, func, params=params)], f"src -> {node}", outputs={name: "src"})
        with suppress(pvp.RunError):
            results(pipeline, out=f"a/b/out{at}")
    new = set(written(".")) - set(before)
    assert new and all(path.startswith("a/b/out") for path in new), new


def test_a_format_that_would_lose_depth_is_refused():
    (result,) = results(saving(), {"src": [picture(0, np.float32)]}, out="out")
    assert 'Set "format" to "tif"' in result.error.message


def test_without_out_nothing_is_written_and_sinks_inputs_are_the_results():
    before = written(".")
    with pytest.warns(UserWarning, match="no out="):
        assert len(column(saving(), "src.image")) == 3
    assert written(".") == before


def test_write_jsonl_has_a_line_for_every_item_failed_or_not():
    def found(item: pvp.Item) -> pvp.Detections:
        return [pvp.Detections([[1, 2, 3, 4]], score=[np.nan]), pvp.SKIP][item.index]

    nodes = [source("src", "image", "photos"), call("f", found), call("log", "write_jsonl")]
    results(load(nodes, "f, src -> log"), out="out")
    lines = [json.loads(line) for line in Path("out/log.jsonl").read_text().splitlines()]
    saved = [line.pop("src.image") for line in lines]
    assert saved[0] == "out/log_files/src.image/b2.png"
    assert lines == [
        {"item": "photos/b2.png", "f.detections": [{"xyxy": [1, 2, 3, 4], "score": None}]},
        {"item": "photos/B10.PNG"},
        {
            "item": "photos/sub/é 1.png",
            "error": {"node": "f", "message": "IndexError: list index out of range"},
        },
    ]


def test_blur_then_canny_is_opencvs():
    nodes = [source("src", "image", "photos"), call("b", "blur", params={"ksize": [3, 2]})]
    nodes.append(call("c", "canny", params={"threshold1": 20, "threshold2": 60}))
    for seed, edges in enumerate(column(load(nodes, "src -> b -> c"), "c.image")):
        np.testing.assert_array_equal(edges, cv2.Canny(cv2.blur(picture(seed), (3, 2)), 20, 60))


def test_a_list_of_paths_in_python_is_one_stream_in_its_own_order(tmp_path):
    paths = ["./photos//b.png", tmp_path / "photos/a.png", "photos/../photos/c.png"]
    for seed, path in enumerate(paths):
        cv2.imwrite(path, picture(seed))
    found = results(load([source("src", "image")]), {"src": paths})
    assert [(result.item.stream, result.item.path) for result in found] == [
        ("src", str(Path(x))) for x in paths
    ]
    assert all(np.array_equal(result["src.image"], picture(seed)) for seed, result in enumerate(found))


def test_photographs_that_cannot_be_decoded_are_not_left_out_in_silence():
    Path("photos/IMG_1.HEIC").touch()
    with pytest.warns(UserWarning, match='Leaving out 1 picture in "photos" .* "IMG_1.HEIC"'):
        load([source("src", "image", "photos")]).streams()
