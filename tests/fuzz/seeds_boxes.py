"""Writes seeds for the fuzzer of boxes into the folder given as the argument."""

import json
import sys
from pathlib import Path

folder = Path(sys.argv[1])
(folder / "yolo.txt").write_text(
    "0 0.5 0.5 0.2 0.1\n2 0.1 0.1 0.9 0.1 0.5 0.8\n1 0,5 0,5 1 1 0.9\n"
)
for ids in [1, 2, 9], [0, 1], [0, 1, 2, 3]:
    listed = {
        "images": [{"id": 4, "file_name": "a.jpg", "width": 8, "height": 6}],
        "categories": [{"id": n, "supercategory": "none"} for n in ids],
        "annotations": [{"image_id": 4, "category_id": 1, "bbox": [1, 2, 3.5, 4], "iscrowd": 1}],
    }
    (folder / f"coco{len(ids)}.json").write_text(json.dumps(listed))
