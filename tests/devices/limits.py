"""Single operators on both sides of each limit that Vela publishes. They are bare, since layers
around the large ones would take long."""

import numpy as np

from devices import cases


def op(kind, shapes, *constants, **attributes):
    form = " ".join(
        map(
            str,
            (
                shapes,
                *(np.shape(k) if isinstance(k, np.ndarray) else k for k in constants),
                *attributes.values(),
            ),
        )
    )
    on = shapes if isinstance(shapes[0], tuple) else (shapes,)
    return cases.op(kind, form, *constants, on=on, bare=True, **attributes)


def conv(shape, kernel, channels=4, **attributes):
    form = " ".join(map(str, (shape, kernel, channels, attributes)))
    return cases.conv(form, channels, kernel, shape, bare=True, **attributes)


def convolutions():
    for group in 1, 4:
        for strides in [3, 3], [4, 1], [1, 4], [4, 4], [7, 7]:
            for padding in "VALID", "SAME_UPPER":
                yield conv((4, 17, 17), 3, group=group, strides=strides, auto_pad=padding)
            yield conv((4, 17, 17), 3, group=group, strides=strides, dilations=[2, 2])
            yield conv((4, 16, 16), 5, group=group, strides=strides, pads=[2] * 4)
        for kernel in (64, 1), (65, 1), (1, 65), (64, 64), (64, 65):
            yield conv((4, 66, 66), kernel, group=group)
        for dilation in 3, 31, 32:
            yield conv((4, 66, 66), 3, group=group, dilations=[dilation] * 2)
    for stride in 3, 4:
        yield conv((4, 20), 3, strides=[stride], auto_pad="SAME_UPPER")
    for shape, kernel in ((2, 5, 5), (3, 3)), ((2, 1, 5), (1, 3)), ((2, 5, 1), (3, 1)):
        for strides in [1, 1], [2, 2], [1, 2], [2, 1], [3, 3], [4, 4]:
            yield conv(shape, kernel, 2, transposed=True, strides=strides)
    for more in {"pads": [1] * 4}, {"output_padding": [1, 1]}, {"dilations": [2, 2]}:
        yield conv((4, 5, 5), 3, group=2, transposed=True, strides=[2, 2], **more)
    yield conv((2, 5, 5), 1, 2, transposed=True, strides=[2, 2])


def pools():
    for kind in "MaxPool", "AveragePool":
        for kernel, stride in ([3, 3], 3), ([3, 3], 4), ([8, 8], 1), ([9, 2], 1), ([2, 9], 1):
            for padding in "VALID", "SAME_UPPER":
                how = {"kernel_shape": kernel, "strides": [stride] * 2, "auto_pad": padding}
                yield op(kind, (2, 13, 13), **how)
        for kernel in [256, 2], [257, 2], [2, 257], [256, 256], [256, 257]:
            yield op(kind, (1, 258, 258), kernel_shape=kernel)
    for counted in 0, 1:
        how = {"kernel_shape": [9, 9], "pads": [4] * 4, "count_include_pad": counted}
        yield op("AveragePool", (2, 12, 12), **how)


def resizes():
    for mode in "nearest", "linear":
        for coordinates in "asymmetric", "half_pixel":
            for sizes in (12, 12), (16, 16), (32, 32), (64, 64), (8, 16), (2, 2):
                yield cases.resize(sizes, mode, coordinates, (3, 4, 4), bare=True)
            yield cases.resize((5, 5), mode, coordinates, (2, 1, 1), bare=True)
            yield cases.resize((1, 8), mode, coordinates, (2, 1, 4), bare=True)
        for size in 7, 8, 13:
            yield cases.resize((size, size), mode, "align_corners", (2, 4, 4), bare=True)


def reductions():
    for shape, axes in (
        ((4, 6, 5), [3]),
        ((4, 1, 5), [1]),
        ((1, 1, 4096), [3]),
        ((1, 1, 4097), [3]),
        ((2, 4097, 3), [2]),
        ((1, 256, 256), [2, 3]),
        ((1, 256, 257), [2, 3]),
    ):
        for kind in "ReduceMean", "ReduceMax", "ReduceSum":
            yield op(kind, shape, axes)
    for shape in (255, 257, 2), (256, 256, 2), (3, 2000):
        yield op("Softmax", shape)
    for shape, axis in ((127,), 1), ((128,), 1), ((4, 5, 6), 3), ((4, 5, 6), 2):
        yield op("ArgMax", shape, axis=axis, keepdims=0)


def others():
    for kind in "Add", "Sub", "Mul", "Min", "Max":
        yield op(kind, ((2, 3, 4, 5), (2, 1, 4, 5)))
    for length in 65535, 65536, 65537:
        yield op("Add", ((length,), (length,)))
    yield op("MatMul", (65536,), np.eye(65536, 2))
    yield op("Transpose", (2, 3, 4, 5), perm=[0, 3, 1, 4, 2])
    yield op("Transpose", (2, 300, 300, 2), perm=[0, 4, 2, 3, 1])
    for axis in 1, 2, 3:
        for mode in "constant", "reflect", "edge":
            yield op("Pad", (4, 5, 6), [int(i == axis) for i in range(4)] * 2, mode=mode)
        for start, end, step in (1, 99, 2), (3, 0, -1):
            yield op("Slice", (4, 5, 6), [start], [end], [axis], [step])


VELA_LIMITS = [
    case for group in (convolutions, pools, resizes, reductions, others) for case in group()
]
