"""The keywords, for type checkers: the command's options, with _ for -. The library checks them."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

from ._progress import Progress

PathLike: TypeAlias = str | os.PathLike[str]
Format: TypeAlias = Literal["onnx", "pt2", "tflite"]
Head: TypeAlias = Literal["yolov5", "yolov8", "yolov10", "yolox"]

Model: TypeAlias = Any
"""A path, a file's bytes, an onnx.ModelProto, an ExportedProgram, an nn.Module, or a Result."""

Data: TypeAlias = Any
"""A path; an array or tensor; a dictionary or tuple of them; a dataset; or an iterable of such
batches, of single samples, or of files."""

Metric: TypeAlias = (
    Literal["top1", "miou", "cosine", "si-sdr", "perplexity", "map"] | Callable[[Any, Any], Any]
)
"""A name, or a function of the outputs and the labels that is higher for a better model."""


class ModelOptions(TypedDict, total=False):
    example_inputs: Any
    progress: bool | Callable[[Progress], object]
    outputs: str | Sequence[str]
    split_outputs: bool
    shape: Sequence[int] | Mapping[str, Sequence[int]]
    threads: int


class DataOptions(ModelOptions, total=False):
    device: Literal["cpu", "cuda"]
    state: Mapping[str, str]
    samples: int
    scale: float
    mean: float | Sequence[float]
    std: float | Sequence[float]
    resize: int | tuple[int, int]
    crop: int | tuple[int, int]
    letterbox: bool
    keep_depth: bool
    bgr: bool
    sample_rate: int
    length: int
    mono: bool


class PlanOptions(TypedDict, total=False):
    target: PathLike
    bits: str
    block_size: int
    cache_bits: int
    recipe: PathLike
    format: Format | Sequence[Format]
    report: PathLike
    title: str


class WriteOptions(TypedDict, total=False):
    output: PathLike | Sequence[PathLike]
    io: Literal["int", "float", "uint8"]


class PtqOptions(DataOptions, PlanOptions, WriteOptions, total=False):
    labels: Data
    eval: Data
    eval_labels: Data
    metric: Metric
    variables: bool
    head: Head
    effort: Literal["fast", "normal", "best"]
    calibrator: Literal["minmax", "percentile", "mse", "entropy"]
    seed: int
    without: str | Sequence[str]
    no_diagnosis: bool
    widen: Literal["none", "auto"]
    min_sqnr: float
    max_drop: float
    max_size: int | str
    save_recipe: PathLike
    also: Mapping[PathLike, PathLike] | str | Sequence[str]
    layers: bool
    precision: Literal["auto", "f32"]


class PrepareOptions(PtqOptions, total=False):
    steps: int
    lr: float
    optimizer: Literal["sgd", "adamw"]
    bn: Literal["train", "freeze", "fold"]
    ranges: Literal["ema", "learn", "fixed"]


class QatOptions(PrepareOptions, total=False):
    epochs: float
    batch: int
    loss: Literal["distill", "ce", "mse"]
    keep: Literal["best", "last"]
    no_shuffle: bool
    flip: bool
    shift: int
    checkpoint: PathLike
    checkpoint_every: int
    resume: bool


class EvalOptions(DataOptions, total=False):
    labels: Data
    against: Model
    metric: Metric
    head: Head
    codes: bool
    target: PathLike
    report: PathLike
    title: str
    layers: bool


class RunOptions(DataOptions, total=False):
    codes: bool
    dump: PathLike


class VerifyOptions(DataOptions, total=False):
    labels: Data
    against: Model
    target: PathLike


class ConvertOptions(ModelOptions, WriteOptions, total=False):
    target: PathLike


class InspectOptions(ModelOptions, PlanOptions, total=False):
    state: Mapping[str, str]
