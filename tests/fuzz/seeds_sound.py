"""Writes seeds for the sound fuzzer into the folder given as the argument."""

import sys
from pathlib import Path

from data.test_sound import noise, write_flac, write_float_wav, write_wav

folder = Path(sys.argv[1])
write_wav(folder / "mono.wav", noise(12))
write_wav(folder / "stereo.wav", noise(7, 2), width=3)
write_float_wav(folder / "float.wav", noise(9))
write_flac(folder / "mono.flac", noise(40))
