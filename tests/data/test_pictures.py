"""Folders of pictures and lists of files, against Pillow."""

import numpy as np
import pytest
from PIL import Image

from support.command import refusal
from support.echo import assert_fed, echo_model, echoed


def noise(height, width, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    return Image.fromarray(pixels)


def planes(pictures):
    return np.stack([np.atleast_3d(np.asarray(p)).transpose(2, 0, 1) for p in pictures])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "my pictures").mkdir()
    return tmp_path / "my pictures"


def refused(model, data, *options):
    return refusal("run", model, "--data", data, "-o", model.with_name("out.npz"), *options)


@pytest.mark.parametrize(("mode", "channels"), [("RGB", 3), ("L", 1), ("RGBA", 4)])
def test_every_kind_of_picture_becomes_what_the_model_takes(tmp_path, folder, mode, channels):
    kinds = [(m, "PNG") for m in ("1", "L", "LA", "P", "RGB", "RGBA")]
    kinds += [("L", "JPEG"), ("RGB", "JPEG"), ("CMYK", "JPEG")]
    for i, (stored, kind) in enumerate(kinds):
        noise(9, 7, i).convert(stored).save(folder / f"{i}.JPG", kind, progressive=i % 2)
    want = planes(Image.open(folder / f"{i}.JPG").convert(mode) for i in range(len(kinds)))
    seen, _ = echoed(echo_model(tmp_path, x=["n", channels, 9, 7]), folder)
    np.testing.assert_array_equal(seen["x"][:6], want[:6])
    np.testing.assert_allclose(seen["x"][6:], want[6:], atol=2)  # JPEG decoders may round apart


@pytest.mark.parametrize("size", [(61, 47), (5, 9), (16, 200), (1, 1), (16, 12)])
def test_resizing_matches_pillow(tmp_path, folder, size):
    noise(*size).save(folder / "a.png")
    want = planes([noise(*size).resize((12, 16), Image.Resampling.BILINEAR)])
    assert_fed(want, echo_model(tmp_path, x=["n", 3, "h", "w"]), folder, "--resize", "16x12")


def test_the_shorter_side_is_resized_and_the_centre_cropped(tmp_path, folder):
    noise(40, 63).save(folder / "a.png")
    noise(51, 30).save(folder / "b.png")
    want = planes(
        [
            noise(40, 63).resize((18, 12), Image.Resampling.BILINEAR).crop((5, 2, 13, 10)),
            noise(51, 30).resize((12, 20), Image.Resampling.BILINEAR).crop((2, 6, 10, 14)),
        ]
    )
    model = echo_model(tmp_path, x=["n", 8, 8, 3])
    options = "--resize", 12, "--crop", 8, "--bgr"
    assert_fed(want[:, ::-1].transpose(0, 2, 3, 1), model, folder, *options)


def test_pictures_come_in_natural_order_and_junk_stays_out(tmp_path, folder):
    names = ["a/2.png", "a/10.png", "a b/1.png", "b/deep/1.png"]
    for i, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        noise(3, 3, i).save(folder / name)
    for junk in ".DS_Store", "a/._2.png", "Thumbs.db", "notes.txt", "b/photo.webp":
        (folder / junk).write_bytes(b"\0junk")
    (folder / "b/loop").symlink_to(folder)
    seen, warnings = echoed(echo_model(tmp_path, x=["n", 3, 3, 3]), folder)
    np.testing.assert_array_equal(seen["x"], planes(noise(3, 3, i) for i in range(4)))
    assert "photo.webp" in warnings


@pytest.mark.parametrize(("name", "end"), [("b.png", b""), ("b.jpg", b""), ("b.jpg", b"\xff\xd9")])
def test_a_cut_picture_is_refused_by_name(tmp_path, folder, name, end):
    noise(32, 32).save(folder / "a.png")
    noise(32, 32).save(folder / name)
    (folder / name).write_bytes((folder / name).read_bytes()[:900] + end)
    message = refused(echo_model(tmp_path, x=["n", 3, 32, 32]), folder)
    assert name in message and "cut short" in message


def test_a_header_that_promises_more_pixels_than_the_file_can_hold(tmp_path, folder):
    noise(8, 8).save(folder / "a.jpg")
    content = (folder / "a.jpg").read_bytes()
    (folder / "a.jpg").write_bytes(content.replace(b"\0\x08\0\x08", b"\x30\0\x30\0", 1))
    assert "too few bytes" in refused(echo_model(tmp_path, x=["n", 3, 8, 8]), folder)


def test_a_picture_of_another_size_asks_for_resizing(tmp_path, folder):
    noise(4, 4).save(folder / "a.png")
    noise(4, 5).save(folder / "b.png")
    assert "--resize" in refused(echo_model(tmp_path, x=["n", 3, 8, 8]), folder)
    assert "b.png" in refused(echo_model(tmp_path, x=["n", 3, 4, 4]), folder)
    assert "smaller than the crop" in refused(tmp_path / "echo.onnx", folder, "--crop", 9)


X = np.arange(72, dtype=np.float32).reshape(3, 4, 6)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_a_folder_or_list_of_raw_files(tmp_path, folder, dtype):
    for i, row in enumerate(X):
        row.astype(dtype).tofile(folder / f"{i}.raw")
    lines = ["# out", f"{folder}/0.raw", "", "my pictures\\1.raw", '"my pictures/2.raw"']
    (tmp_path / "list.txt").write_text("\r\n".join(lines))
    model = echo_model(tmp_path, x=[1, 4, 6])
    assert_fed(X, model, folder)
    assert_fed(X, model, tmp_path / "list.txt")


def test_a_folder_of_arrays(tmp_path, folder):
    for i, row in enumerate(X):
        np.save(folder / f"{i}.npy", row[None])
    model = echo_model(tmp_path, x=["n", 4, 6])
    assert_fed(X, model, folder)
    np.save(folder / "3.npy", X[0].T[None])
    assert "3.npy" in refused(model, folder)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("0.raw 1.raw\n1.raw 2.raw", None),
        ("%x_seen\ny:=1.raw x:=0.raw\nx:=1.raw  y:=2.raw\n", None),
        ("x:=0.raw y:=1.raw\nx:=1.raw", "line 2: names fewer"),
        ("x:=0.raw y:=1.raw\nx:=1.raw z:=2.raw", "line 2: names other"),
        ("0.raw 7.raw", "line 1: cannot find '7.raw'"),
    ],
)
def test_a_list_names_a_file_for_each_input(tmp_path, text, fault):
    for i, row in enumerate(X):
        row.tofile(tmp_path / f"{i}.raw")
    (tmp_path / "list.txt").write_text(text)
    model = echo_model(tmp_path, x=[1, 4, 6], y=[1, 4, 6])
    if fault:
        assert fault in refused(model, tmp_path / "list.txt")
    else:
        seen, _ = echoed(model, tmp_path / "list.txt")
        np.testing.assert_array_equal([seen["x"], seen["y"]], [X[:2], X[1:]])


@pytest.mark.parametrize("options", [(), ("--resize", "32x48")])
def test_a_letterbox_is_pillows_resize_in_the_middle_of_grey(tmp_path, folder, options):
    want = []
    for i, (height, width, size) in enumerate([(30, 90, (48, 16)), (20, 7, (11, 32))]):
        noise(height, width).save(folder / f"{i}.png")
        want.append(Image.new("RGB", (48, 32), (114,) * 3))
        corner = (48 - size[0]) // 2, (32 - size[1]) // 2
        want[-1].paste(noise(height, width).resize(size, Image.BILINEAR), corner)
    model = echo_model(tmp_path, x=["n", 3, "h", "w"] if options else ["n", 3, 32, 48])
    assert_fed(planes(want), model, folder, "--letterbox", *options)
    if options:
        assert "--resize" in refused(model, folder, "--letterbox")


def test_sixteen_bits_are_kept_on_request_and_warned_of_otherwise(tmp_path, folder):
    deep = Image.fromarray(np.random.default_rng(0).integers(0, 65536, (9, 12), np.uint16))
    deep.save(folder / "0.png")
    model = echo_model(tmp_path, x=["n", 1, "h", "w"])
    assert "--keep-depth" in echoed(model, folder)[1]
    assert_fed(planes([deep]), model, folder, "--keep-depth")
    seen, _ = echoed(model, folder, "--keep-depth", "--resize", "5x7")
    want = planes([deep.convert("F").resize((7, 5), Image.BILINEAR)])
    np.testing.assert_allclose(seen["x"], want, atol=1.1)  # half a level for each axis
    noise(9, 12).save(folder / "1.png")
    assert "1.png): has 8 bits" in refused(model, folder, "--keep-depth")
