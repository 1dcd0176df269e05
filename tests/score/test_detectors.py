"""--metric map, against pycocotools. The models hand on the test's table of candidates."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import coco, cocoeval, mask

from support.builder import Sketch
from support.command import quantry, refusal

SIDE, PICTURES, CLASSES, IDS = 128, 12, 3, [1, 5, 90]
STRIDES = np.concatenate([np.full(((SIDE // s) ** 2, 1), s) for s in (8, 16, 32)])
CELLS = np.concatenate([np.indices((SIDE // s,) * 2)[::-1].reshape(2, -1).T for s in (8, 16, 32)])


def from_corner(boxes):
    return np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., 2:]], -1)


def corners(boxes):
    return np.concatenate([boxes[..., :2] + sign * boxes[..., 2:] / 2 for sign in (-1, 1)], -1)


class Scene:
    """A box near each cell, of which a few are nearly those of objects."""

    def __init__(self):
        random = np.random.default_rng(0)
        shape = PICTURES, len(CELLS)
        centres = (CELLS + random.random((*shape, 2))) * STRIDES
        self.boxes = np.concatenate([centres, random.uniform(8, 50, (*shape, 2))], -1)
        self.objectness = random.random((*shape, 1)) * (random.random((*shape, 1)) < 0.5)
        self.chances = random.random((*shape, CLASSES))
        self.scores = self.objectness * self.chances
        self.truth = [
            {
                "image_id": picture,
                "category_id": IDS[self.scores[picture, row].argmax()],
                "bbox": list(from_corner(self.boxes[picture, row]) + random.normal(0, 1.5, 4)),
                "iscrowd": 0,
            }
            for picture in range(1, PICTURES)
            for row in np.argsort(-self.scores[picture].max(1))[:40:4]
        ]

    def detections(self, picture):
        boxes, scores = from_corner(self.boxes[picture]), self.scores[picture]
        overlaps, kinds, kept = mask.iou(boxes, boxes, [0] * len(boxes)), scores.argmax(1), []
        for row in np.argsort(-scores.max(1))[: (scores.max(1) > 0.001).sum()]:
            if not any(kinds[k] == kinds[row] and overlaps[k, row] > 0.65 for k in kept):
                kept.append(row)
        return [(boxes[k], scores[k].max(), kinds[k]) for k in kept]

    def annotations(self):
        listed = [box | {"id": n + 1, "area": 1} for n, box in enumerate(self.truth)]
        images = [{"id": n, "width": SIDE, "height": SIDE} for n in range(PICTURES)]
        categories = [{"id": n} for n in IDS[::-1]]
        return {"info": {}, "images": images, "categories": categories, "annotations": listed}

    def judged(self):
        known = coco.COCO()
        known.dataset = self.annotations()
        known.createIndex()
        found = [
            {"image_id": picture, "category_id": IDS[kind], "bbox": list(box), "score": score}
            for picture in range(PICTURES)
            for box, score, kind in self.detections(picture)
        ]
        judge = cocoeval.COCOeval(known, known.loadRes(found), "bbox")
        judge.evaluate(), judge.accumulate(), judge.summarize()
        return judge.stats[0]

    def suppressed(self):
        rows = np.zeros((PICTURES, 300, 6))
        for picture in range(PICTURES):
            for row, (box, score, kind) in enumerate(self.detections(picture)):
                rows[picture, row] = *box[:2], *(box[:2] + box[2:]), score, kind
        return rows


def side_by_side(*parts):
    return np.concatenate(parts, -1)


def undecoded(boxes):
    return side_by_side(boxes[..., :2] / STRIDES - CELLS, np.log(boxes[..., 2:] / STRIDES))


LAYOUTS = {
    "yolov5": lambda s: [side_by_side(s.boxes, s.objectness, s.chances)],
    "yolov5 in shares": lambda s: [side_by_side(s.boxes / SIDE, s.objectness, s.chances)],
    "yolov5 split": lambda s: [*np.split(s.boxes, 2, -1), side_by_side(s.objectness, s.chances)],
    "yolov5 in three outputs": lambda s: [s.boxes, s.objectness, s.chances],
    "yolov8": lambda s: [side_by_side(s.boxes, s.scores).swapaxes(1, 2)],
    "yolov8 in two outputs": lambda s: [s.scores, corners(s.boxes)],
    "yolov10": lambda s: [s.suppressed()],
    "yolox": lambda s: [side_by_side(undecoded(s.boxes), s.objectness, s.chances)],
}


def detector(tables):
    s = Sketch(rows=PICTURES)
    s.output(s.ReduceMax(s.input(1, SIDE, SIDE), axes=[1, 2, 3]))
    for table in tables:
        x = s.input(*table.shape[1:])
        s.data[x] = table.astype(np.float32)
        s.output(s.Identity(x))
    return s


@pytest.fixture(scope="module")
def scene():
    scene = Scene()
    scene.truth += [
        {"image_id": n, "category_id": 5, "bbox": [0, 0, 80, 90], "iscrowd": 1} for n in (0, 3)
    ]
    return scene, scene.judged()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_map_of_pycocotools(tmp_path, scene, layout):
    scene, expected = scene
    (tmp_path / "boxes.json").write_text(json.dumps(scene.annotations()), "utf-8-sig")
    arguments = (*detector(LAYOUTS[layout](scene)).write(tmp_path), "--metric", "map")
    said = quantry("eval", *arguments, "--labels", tmp_path / "boxes.json")["metric"]
    assert said["head"] == layout.split()[0]
    assert 0.05 < expected < 0.9
    assert said["value"] == pytest.approx(expected, abs=1e-6)


def test_yolo_text_gives_the_same(tmp_path):
    scene = Scene()
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/classes.txt").write_text("cat\ndog\ncow\n")
    for picture in range(PICTURES):
        lines = ""
        for box in (box for box in scene.truth if box["image_id"] == picture):
            x, y, w, h = np.divide(box["bbox"], SIDE)
            numbers = (x + w / 2, y + h / 2, w, h) if picture % 2 else (x, y, x + w, y, x, y + h)
            lines += " ".join(map(str, (IDS.index(box["category_id"]), *numbers))) + "\r\n"
        (tmp_path / f"labels/{picture}.txt").write_text(lines)
    arguments = (*detector(LAYOUTS["yolov8"](scene)).write(tmp_path), "--metric", "map")
    said = quantry("eval", *arguments, "--labels", tmp_path / "labels")["metric"]
    assert said["value"] == pytest.approx(scene.judged(), abs=1e-6)


def test_without_labels_the_float_models_detections_are_the_truth(tmp_path):
    def against_float(table):
        s = Sketch(rows=PICTURES)
        s.data = floats.data
        s.graph.CopyFrom(floats.graph)
        s.graph.output.pop()
        s.output(s.Mul("in1", table)).write(tmp_path / "other")
        data = ("--data", tmp_path / "data.npz", "--against", tmp_path / "float.onnx")
        return quantry("eval", tmp_path / "other/float.onnx", *data, "--metric", "map")["metric"]

    (tmp_path / "other").mkdir()
    truth, moved = Scene(), Scene()
    floats = detector(LAYOUTS["yolov5"](truth))
    floats.write(tmp_path)
    moved.boxes[..., 2] *= 1.22
    moved.truth = [
        {"image_id": picture, "category_id": IDS[kind], "bbox": list(box), "iscrowd": 0}
        for picture in range(PICTURES)
        for box, score, kind in truth.detections(picture)
        if score >= 0.25
    ]
    said = against_float([1, 1, 1.22, 1, 1, 1, 1, 1])
    assert said["against_float"] and said["float_value"] == 1
    assert said["value"] == pytest.approx(moved.judged(), abs=1e-6)


def one_box(folder, box):
    """Arguments for a model that finds this box in a picture of 200 by 100."""
    s = Sketch()
    table = np.zeros((5, len(CELLS)))
    table[:2] = SIDE / 2
    table[:, 0] = *box, 0.9
    nothing = s.Mul(s.ReduceMax(s.input(3, SIDE, SIDE), axes=[1, 2, 3]), 0.0)
    s.output(s.Add(s.Reshape(nothing, [-1, 1, 1]), table))
    for name in "images", "labels":
        (folder / name).mkdir()
    Image.new("RGB", (200, 100)).save(folder / "images/a.b.png")
    return "eval", s.write(folder)[0], "--data", folder / "images", "--metric", "map"


@pytest.mark.parametrize("form", ["labels", "boxes.json"])
@pytest.mark.parametrize(
    ("options", "box"),
    [
        (("--letterbox",), (51.2, 51.2, 25.6, 12.8)),
        (("--resize", "128x128"), (51.2, 38.4, 25.6, 25.6)),
        (("--resize", 128, "--crop", 128), (38.4, 38.4, 51.2, 25.6)),
    ],
)
def test_boxes_move_with_their_picture(tmp_path, options, box, form):
    arguments = one_box(tmp_path, box)
    (tmp_path / "labels/a.b.txt").write_text("0 0.4 0.3 0.2 0.2")
    listed = {
        "images": [{"id": 7, "file_name": "other.png"}, {"id": 8, "file_name": "val/a.b.png"}],
        "categories": [{"id": 1}],
        "annotations": [{"image_id": 8, "category_id": 1, "bbox": [60, 20, 40, 20]}],
    }
    (tmp_path / "boxes.json").write_text(json.dumps(listed))
    assert quantry(*arguments, *options, "--labels", tmp_path / form)["metric"]["value"] == 1


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        (
            "labels/a.b.txt",
            "0 .5 .5 .1 .1\n\n0 .5 .5 .l .1",
            "a.b.txt: line 3: '.l' is not a number",
        ),
        ("labels/a.b.txt", "1 .5 .5 .1 .1", "classes run from 0 to 0"),
        ("labels/a.b.txt", "0 60 20 40 20", "from 0 to 1"),
        ("labels/a.b.txt", "0 .5 .5", "a width and a height"),
        ("labels/other.txt", "", "no .txt file named after a picture"),
        ("boxes.json", '{"images": [}', "neither COCO JSON"),
        ("boxes.json", '{"images": [{"id": 1}]}', 'no "categories"'),
    ],
)
def test_faulty_boxes_are_refused(tmp_path, name, text, words):
    arguments = one_box(tmp_path, (9, 9, 9, 9))
    (tmp_path / name).write_text(text)
    labels = tmp_path / name.split("/")[0]
    assert words in refusal(*arguments, "--letterbox", "--labels", labels)
