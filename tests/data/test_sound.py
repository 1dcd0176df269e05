"""Folders and lists of WAV and FLAC files."""

import ctypes
import struct
import wave

import numpy as np
import pytest

from support.command import quantry, refusal
from support.echo import assert_fed, echo_model, echoed


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(-32768, 32768, shape).astype("<i2")


def write_wav(path, pcm, rate=16000, width=2):
    """In 24 bits, each sample gains a low byte of 0."""
    raw = (pcm.astype("<i4") << 16).view(np.uint8).reshape(-1, 4)[:, 4 - width :]
    path.parent.mkdir(exist_ok=True, parents=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((pcm[0].size, width, rate, 0, "NONE", ""))
        file.writeframes(raw.tobytes())


def write_float_wav(path, pcm):
    data = (pcm / 32768).astype("<f4").tobytes()
    form = struct.pack("<4sIHHIIHH", b"fmt ", 16, 3, 1, 16000, 64000, 4, 32)
    body = b"WAVE" + form + b"data" + struct.pack("<I", len(data)) + data
    path.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)


def write_flac(path, pcm):
    library, write, flac_16 = ctypes.CDLL("libsndfile.so.1"), 0x20, 0x170002
    library.sf_open.restype = ctypes.c_void_p
    about = ctypes.create_string_buffer(struct.pack("q6i", 0, 16000, 1, flac_16, 0, 0, 0))
    file = ctypes.c_void_p(library.sf_open(bytes(path), write, about))
    library.sf_write_short(file, pcm.tobytes(), ctypes.c_int64(len(pcm)))
    library.sf_close(file)


@pytest.mark.parametrize("shape", [["n", 800], ["n", "t"], [1, 1, 800], ["n", 800, 1]])
def test_every_encoding_gives_the_same_numbers(tmp_path, shape):
    pcm, clips = noise(4, 800), tmp_path / "clips"
    write_wav(clips / "0.wav", pcm[0])
    write_wav(clips / "1.WAV", pcm[1], width=3)
    write_float_wav(clips / "2.wav", pcm[2])
    write_flac(clips / "3.flac", pcm[3])
    (tmp_path / "list.txt").write_text("".join(f"{path}\n" for path in sorted(clips.iterdir())))
    for data in clips, tmp_path / "list.txt":
        seen, _ = echoed(echo_model(tmp_path, x=shape), data)
        np.testing.assert_array_equal(seen["x"].reshape(4, 800), pcm / 32768)


def test_channels_go_where_the_input_has_them_or_are_mixed(tmp_path):
    pcm, clip = noise(5000, 2), tmp_path / "a.wav"
    write_wav(clip, pcm)
    assert_fed([pcm.T / 32768], echo_model(tmp_path, x=["n", 2, 5000]), clip)
    assert_fed([pcm.mean(1) / 32768], echo_model(tmp_path, x=["n", 5000]), clip, "--mono")


def test_an_integer_input_gets_pcm(tmp_path):
    write_wav(tmp_path / "a.wav", noise(50))
    assert_fed([noise(50)], echo_model(tmp_path, np.int16, x=["n", 50]), tmp_path / "a.wav")


def test_length_cuts_and_pads_samples_and_labels_alike(tmp_path):
    pcm, clips = noise(120), tmp_path / "clips"
    write_wav(clips / "a.wav", pcm[:70])
    write_wav(clips / "b.wav", pcm)
    model = echo_model(tmp_path, x=["n", 100])
    assert_fed(
        np.array([np.pad(pcm[:70], (0, 30)), pcm[:100]]) / 32768, model, clips, "--length=100"
    )
    options = ("--labels", clips, "--length", 100, "--metric", "cosine")
    assert quantry("eval", model, "--data", clips, *options)["metric"]["value"] == pytest.approx(1)


def test_subfolders_are_classes(tmp_path):
    write_wav(tmp_path / "words/yes/0.wav", np.int16([0, 9]))
    write_wav(tmp_path / "words/no/0.wav", np.int16([9, 0]))
    model = echo_model(tmp_path, x=["n", 2])
    assert quantry("eval", model, "--data", tmp_path / "words")["accuracy"] == 1


def cut_flac(path):
    write_flac(path, noise(9000))
    path.write_bytes(path.read_bytes()[:9000])


@pytest.mark.parametrize(
    ("write", "options", "words"),
    [
        (lambda p: write_wav(p, noise(9000), 8000), (), "b.wav): is sampled at 8000 Hz, but the"),
        (
            lambda p: write_wav(p, noise(9000)),
            ("--sample-rate", 8000),
            "a.wav: is sampled at 16000",
        ),
        (lambda p: write_wav(p, noise(9000, 2)), (), "b.wav): has 2 channels"),
        (lambda p: write_wav(p, noise(70)), (), "b.wav): is 70 samples long"),
        (lambda p: write_wav(p, noise(9000)), ("--length", 5), "sound of 5 samples at 16000 Hz"),
        (lambda p: p.write_bytes(b"ID3 and so on"), (), "b.wav): is neither WAV nor FLAC"),
        (lambda p: p.write_bytes(b"RIFF\x10\0\0\0WAVEfmt "), (), "b.wav): is cut short"),
        (cut_flac, (), "b.wav): is cut short"),
    ],
)
def test_what_does_not_fit_is_refused_by_file(tmp_path, write, options, words):
    write_wav(tmp_path / "clips/a.wav", noise(9000))
    write(tmp_path / "clips/b.wav")
    arguments = (echo_model(tmp_path, x=["n", 9000]), "--data", tmp_path / "clips", *options)
    assert words in refusal("run", *arguments, "-o", tmp_path / "out.npz")
