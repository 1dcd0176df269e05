"""`quantry run` against LiteRT's reference kernels, operator by operator, on files not ours."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from support.command import predict
from support.litert import LiteRT
from support.program import SAME, TYPES, VALID, Program, options

FLOAT, INT8, INT16, UINT8 = np.float32, np.int8, np.int16, np.uint8
SIGNED, NARROW = (FLOAT, INT8, INT16), (FLOAT, INT8)
ALL = (*SIGNED, UINT8)
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4
CASES = []


def case(name, types, build):
    CASES.extend(pytest.param(build, t, id=f"{name}-{np.dtype(t).name}") for t in types)
    return build


def cases(*types):
    return lambda build: case(build.__name__, types, build)


def window(name, padding, stride, **fields):
    return options(name, padding=padding, strideH=stride[0], strideW=stride[1], **fields)


@cases(*ALL)
def conv(p):
    x = p.input(9, 10, 6)
    return (
        p.conv(x, 5),
        p.conv(x, 7, stride=2, fusedActivationFunction=RELU),
        p.conv(x, 4, 2, padding=VALID, fusedActivationFunction=RELU6),
        p.conv(x, 3, dilationHFactor=2, dilationWFactor=3, fusedActivationFunction=RELU_N1_TO_1),
        p.conv(x, 6, 1, width=3),
    )


@cases(INT8, INT16)
def conv_with_long_sums(p):
    return p.conv(p.input(3, 3, 700), 5)


@cases(INT16)
def conv_with_a_narrow_bias(p):
    x = p.input(6, 6, 4)
    table = window("Conv2D", SAME, (1, 1), quantizedBiasType=TYPES["int32"])
    return p.CONV_2D(x, *p.parameters(x, 8, 3, 3, 4, bias=np.int32), table=table)


@cases(*ALL)
def depthwise(p):
    x = p.input(9, 8, 5)
    for multiplier, padding, stride, dilation in (1, SAME, 2, 1), (2, VALID, 1, 2):
        fields = {"depthMultiplier": multiplier, "dilationHFactor": dilation}
        table = window("DepthwiseConv2D", padding, (stride, 1), **fields)
        yield p.DEPTHWISE_CONV_2D(x, *p.parameters(x, 1, 3, 2, 5 * multiplier, axis=3), table=table)


@cases(*ALL)
def transposed_conv(p):
    x = p.input(4, 5, 3)
    for padding, kernel, size in (SAME, 3, (8, 10)), (SAME, 4, (7, 9)), (VALID, 3, (9, 12)):
        weight, bias = p.parameters(x, 6, kernel, kernel, 3)
        table = window("TransposeConv", padding, (2, 2), fusedActivationFunction=kernel % 2)
        yield p.TRANSPOSE_CONV([1, *size, 6], weight, x, bias, table=table)


@cases(*ALL)
def fully_connected(p):
    x = p.input(30, 21)
    for per_channel in True, False:
        weight, bias = p.parameters(x, 40, 21, per_channel=per_channel)
        table = options("FullyConnected", keepNumDims=per_channel, fusedActivationFunction=RELU)
        yield p.FULLY_CONNECTED(x, weight, bias, table=table)
        yield p.FULLY_CONNECTED(x, weight, None, table=options("FullyConnected"))


@cases(*SIGNED)
def batch_matmul(p):
    x, y = p.input(2, 5, 7), p.input(1, 6, 7)
    yield p.BATCH_MATMUL(x, y, table=options("BatchMatMul", adjY=True), reach=30)
    yield p.BATCH_MATMUL(x, p.operand(5, 9), table=options("BatchMatMul", adjX=True), reach=30)


@cases(*ALL)
def pools(p):
    x = p.input(9, 8, 3)
    for pool in p.AVERAGE_POOL_2D, p.MAX_POOL_2D:
        for padding, activation in (SAME, 0), (VALID, RELU):
            fields = {"filterHeight": 3, "filterWidth": 2, "fusedActivationFunction": activation}
            yield pool(x, table=window("Pool2D", padding, (2, 1), **fields), like=x)


@cases(*SIGNED)
def resizes(p):
    x = p.input(5, 6, 2)
    for size in [10, 12], [7, 17], [3, 4], [1, 6]:
        for mode in {}, {"alignCorners": True}, {"halfPixelCenters": True}:
            yield p.RESIZE_BILINEAR(x, size, table=options("ResizeBilinear", **mode), like=x)
            table = options("ResizeNearestNeighbor", **mode)
            yield p.RESIZE_NEAREST_NEIGHBOR(x, size, table=table, like=x)


@cases(*ALL)
def arithmetic(p):
    x = p.input(6, 5, 8)
    for name, reach in ("Add", 6), ("Sub", 6), ("Mul", 10):
        for activation, y in enumerate((p.input(6, 5, 8, reach=1), p.input(1, 5, 1), p.operand(8))):
            table = options(name, fusedActivationFunction=activation)
            yield getattr(p, name.upper())(y, x, table=table, reach=reach)


@cases(*ALL)
def division(p):
    return p.DIV(p.input(40, 8), p.input(8, positive=True), table=options("Div"), reach=8)


@cases(*ALL)
def extremes(p):
    x = p.input(5, 8)
    return p.MAXIMUM(x, p.input(1, 8, like=x), like=x), p.MINIMUM(x, p.operand(like=x), like=x)


@cases(*NARROW)
def squared_difference(p):
    return p.SQUARED_DIFFERENCE(p.input(20, 8), p.input(1, 8), reach=30)


@cases(*ALL)
def prelu(p):
    slope = p.operand(1, 1, 8, reach=0.5, dtype=INT8 if p.dtype == INT16 else None)
    return p.PRELU(p.input(5, 5, 8), slope)


def unary(name, types, positive=False, grids=None, **more):
    """On three ranges, with enough elements to meet every 8-bit code and most 16-bit pieces."""

    def build(p):
        for reach in 0.7, 4, 11:
            x = p.input(1024, reach=reach, positive=positive)
            grid = grids and grids[p.dtype.type]
            yield getattr(p, name)(x, grid=grid, **{"reach": reach, **more})

    case(name.lower(), types, build)


UNIT = {FLOAT: None, INT8: (1 / 256, -128), UINT8: (1 / 256, 0), INT16: (1 / 32768, 0)}
unary("RELU", ALL)
unary("RELU6", ALL)
unary("RELU_N1_TO_1", NARROW)
unary("RELU_0_TO_1", NARROW)
unary("LEAKY_RELU", ALL, table=options("LeakyRelu", alpha=0.15))
unary("ELU", NARROW)
unary("HARD_SWISH", (*NARROW, UINT8))
unary("GELU", SIGNED, table=options("Gelu"))
unary("GELU", SIGNED, table=options("Gelu", approximate=True))
unary("LOGISTIC", ALL, grids=UNIT)
unary("TANH", ALL, grids={**UNIT, INT8: (1 / 128, 0), UINT8: (1 / 128, 128)})
unary("ABS", SIGNED)
unary("EXP", SIGNED, reach=50)
unary("LOG", SIGNED, positive=True)
unary("SQRT", SIGNED, positive=True)
unary("RSQRT", SIGNED, positive=True, reach=6)
for function in "NEG", "SIGN", "FLOOR", "CEIL", "ROUND", "SIN", "COS", "SQUARE", "ZEROS_LIKE":
    unary(function, [FLOAT])


@cases(INT16)
def gates_on_powers_of_two(p):
    for scale in 2**-12, 2**-11, 2**-10:
        x = p.input(1024, like=p.tensor(grid=(scale, 0)))
        yield from (p.LOGISTIC(x, grid=UNIT[INT16]), p.TANH(x, grid=UNIT[INT16]))


@cases(INT8, INT16, UINT8)
def requantize(p):
    x = p.input(1024)
    other = INT16 if p.dtype == INT8 else INT8
    return p.QUANTIZE(x, reach=3), p.QUANTIZE(x, dtype=other)


@cases(INT8, INT16)
def float_ends(p):
    return p.DEQUANTIZE(p.RELU(p.QUANTIZE(p.input(256, dtype=FLOAT))), dtype=FLOAT)


@cases(INT8)
def float_island(p):
    x = p.DEQUANTIZE(p.conv(p.input(5, 5, 2), 3), dtype=FLOAT)
    table = window("Pool2D", SAME, (1, 1), filterHeight=2, filterWidth=2)
    return p.QUANTIZE(p.FLOOR(p.MAX_POOL_2D(x, table=table, dtype=FLOAT), dtype=FLOAT))


@cases(*ALL)
def softmax(p):
    for reach, length in (0.5, 3), (6, 10), (40, 100):
        x = p.input(20, length, reach=reach)
        yield p.SOFTMAX(x, table=options("Softmax", beta=1.0), grid=UNIT[p.dtype.type])


@cases(*NARROW)
def log_softmax(p):
    for reach, length in (0.5, 3), (6, 10), (40, 100):
        yield p.LOG_SOFTMAX(p.input(20, length, reach=reach), grid=(1 / 16, 127))


@cases(*ALL)
def reductions(p):
    x = p.input(7, 5, 6)
    for axes, keep in ([1, 2], True), ([1, 2], False), ([-1], False), ([2, 3, 2], True):
        table = options("Reducer", keepDims=keep)
        yield p.MEAN(x, axes, table=table, reach=1.5)
        yield p.MEAN(x, axes, table=table, like=x)
        yield p.SUM(x, axes, table=table, reach=30)
        yield p.REDUCE_MAX(x, axes, table=table, like=x)
        yield p.REDUCE_MIN(x, axes, table=table, like=x)


@cases(*NARROW)
def positions(p):
    x = p.conv(p.input(4, 4, 2), 9)
    yield p.ARG_MAX(x, 3, table=options("ArgMax", outputType=TYPES["int64"]), dtype=np.int64)
    yield p.ARG_MIN(x, 1, table=options("ArgMin", outputType=TYPES["int32"]), dtype=np.int32)


def strided(p, x, begin, end, strides, **masks):
    return p.STRIDED_SLICE(x, begin, end, strides, table=options("StridedSlice", **masks), like=x)


@cases(*SIGNED)
def moves(p):
    """After a convolution, so that the reader has its channels first to undo."""
    x = p.conv(p.input(4, 6, 2), 8)
    pads = [[0, 0], [1, 2], [3, 0], [1, 1]]
    yield p.RESHAPE(x, [1, -1, 8], like=x)
    yield p.RESHAPE(x, table=options("Reshape", newShape=[1, 192]), like=x)
    yield p.SQUEEZE(p.EXPAND_DIMS(x, -2, like=x), table=options("Squeeze", squeezeDims=[3]), like=x)
    yield p.RELU(p.TRANSPOSE(x, [0, 3, 1, 2], like=x))
    yield p.TRANSPOSE(x, [0, 2, 1, 3], like=x)
    yield p.CONCATENATION(
        x, p.input(4, 6, 3, like=x), x, table=options("Concatenation", axis=-1), like=x
    )
    yield p.PACK(x, x, table=options("Pack", valuesCount=2, axis=2), like=x)
    yield from p.UNPACK(x, table=options("Unpack", num=4, axis=1), outputs=4, like=x)
    yield from p.SPLIT(3, x, table=options("Split", numSplits=2), outputs=2, like=x)
    yield from p.SPLIT_V(x, [1, -1], 2, table=options("SplitV", numSplits=2), outputs=2, like=x)
    yield p.SLICE(x, [0, 1, 2, 0], [1, 2, -1, 5], like=x)
    yield strided(p, x, [0, 3, 0, 1], [1, 0, 5, -1], [1, -1, 2, 3], endMask=2)
    yield strided(p, x, [0, -2], [0, 0], [1, 1], beginMask=1, endMask=1, shrinkAxisMask=2)
    yield strided(p, x, [0, 0, 2], [0, 0, 7], [1, 1, 2], ellipsisMask=1, newAxisMask=2)
    yield p.REVERSE_V2(x, [2], like=x)
    yield p.PAD(x, pads, like=x)
    yield p.PADV2(x, pads, p.operand(like=x), like=x)
    yield from (p.MIRROR_PAD(x, pads, table=options("MirrorPad", mode=m), like=x) for m in (0, 1))
    yield p.BROADCAST_TO(p.SLICE(x, [0, 0, 0, 0], [1, 1, 6, 1], like=x), [1, 3, 6, 2], like=x)
    yield p.GATHER(x, [[7, 0], [2, 2]], table=options("Gather", axis=3), like=x)
    yield p.GATHER_ND(x, [[[0, 1], [0, 3]]], like=x)


@cases(*NARROW)
def blocks(p):
    x = p.conv(p.input(4, 6, 2), 8)
    yield p.DEPTH_TO_SPACE(x, table=options("DepthToSpace", blockSize=2), like=x)
    yield p.SPACE_TO_DEPTH(x, table=options("SpaceToDepth", blockSize=2), like=x)
    yield p.TILE(x, [1, 2, 1, 3], like=x)


@cases(*SIGNED)
def dilation_by_batches(p):
    x = p.input(7, 8, 3)
    x = p.SPACE_TO_BATCH_ND(x, [2, 3], [[2, 3], [3, 4]], like=x)
    y = p.conv(x, 4, width=3, padding=VALID)
    return p.BATCH_TO_SPACE_ND(y, [2, 3], [[0, 1], [0, 1]], like=y)


@cases(*NARROW)
def shape_arithmetic(p):
    """Keras's Flatten and Reshape with a dynamic batch."""
    x = p.conv(p.input(4, 6, 2), 8)
    sizes = p.SHAPE(x, table=options("Shape", outType=TYPES["int32"]), dtype=np.int32)
    table = options("StridedSlice", shrinkAxisMask=1)
    batch, height = (
        p.STRIDED_SLICE(sizes, [i], [i + 1], [1], table=table, dtype=np.int32) for i in (0, 1)
    )
    half = p.FLOOR_DIV(p.MUL(height, 3, table=options("Mul"), dtype=np.int32), 2, dtype=np.int32)
    shape = p.PACK(batch, half, -1, table=options("Pack", valuesCount=3), dtype=np.int32)
    return p.RESHAPE(x, shape, like=x), p.FILL([1, 2], p.operand(like=x), like=x)


@cases(FLOAT)
def float_only(p):
    x, y = p.input(5, 8), p.input(5, 8, positive=True)
    yield from (p.POW(y, x), p.FLOOR_MOD(x, y), p.FLOOR_DIV(x, y), p.ADD_N(x, y, x))
    yield p.L2_NORMALIZATION(x, table=options("L2Norm"))
    yield p.SOFTMAX(x, table=options("Softmax", beta=0.3))
    yield p.REDUCE_PROD(x, [1], table=options("Reducer"))
    for name in "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL":
        yield p.SELECT_V2(getattr(p, name)(x, y, dtype=bool), x, y)


@cases(FLOAT)
def lstm(p):
    weights = [p.operand(4, width) for width in (3, 4) for _ in range(4)]
    biases = [p.operand(4) for _ in range(4)]
    states = [p.tensor(shape=(1, 4)) for _ in range(2)]
    for state in states:
        state.isVariable = True
    table = options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH, cellClip=1.5)
    operands = *weights, *[None] * 3, *biases, None, None, *states
    return p.UNIDIRECTIONAL_SEQUENCE_LSTM(p.input(6, 3), *operands, table=table)


@cases(INT8)
def integer_lstm(p):
    for time_major, exponent, clip in (False, -11, 1.5), (True, -9, 0), (False, -15, 0):
        x, grid = p.input(6, 3), p.grid(1.0)
        (weights, biases), (recurrent, _) = (
            zip(*(p.parameters(x, 4, width, per_channel=False) for _ in range(4)), strict=True)
            for width in (3, 4)
        )
        states = p.tensor(INT8, (6 if time_major else 1, 4), grid), None
        states = states[0], p.tensor(np.int16, states[0].shape, (2.0**exponent, 0))
        for state in states:
            state.isVariable = True
        how = {"fusedActivationFunction": TANH, "cellClip": clip, "timeMajor": time_major}
        operands = *weights, *recurrent, *[None] * 3, *biases, None, None, *states, *[None] * 4
        table = options("UnidirectionalSequenceLSTM", **how)
        y = p.UNIDIRECTIONAL_SEQUENCE_LSTM(x, *operands, table=table, grid=grid)
        p.graph.operators[-1].intermediates = [p.index(p.tensor(INT8, [0], grid)) for _ in range(5)]
        y.shape = [1, 6, 4]
        yield y


@cases(FLOAT)
def loop(p):
    """A recurrent layer as Keras 3 converts it: each step's result goes into a list."""
    steps, width = 5, 3
    shapes = (), (steps, 1, width), (1, width), (steps, 1, width)

    def ports(q):
        tensors = [q.tensor(FLOAT if shape else np.int32, shape) for shape in shapes]
        q.graph.inputs = list(map(q.index, tensors))
        return tensors

    test, body = p.subgraph(), p.subgraph()
    test.output(test.LESS(ports(test)[0], steps, dtype=bool))
    time, results, h, x = ports(body)
    ints = {"dtype": np.int32}
    later = body.ADD(time, 1, table=options("Add"), **ints)
    h = body.FULLY_CONNECTED(h, *body.parameters(h, width, width), table=options("FullyConnected"))
    h = body.TANH(body.ADD(h, body.GATHER(x, time, table=options("Gather")), table=options("Add")))

    def index(first, rest):
        first = body.RESHAPE(first, [1], **ints)
        return body.CONCATENATION(first, [rest] * 2, table=options("Concatenation"), **ints)

    before = body.SLICE(results, [0] * 3, index(time, -1))
    after = body.SLICE(results, index(later, 0), [-1] * 3)
    row = body.RESHAPE(h, [1, 1, width])
    results = body.CONCATENATION(before, row, after, table=options("Concatenation"))
    body.output(later, results, h, x)

    zeros = (p.constant(np.zeros(shape, FLOAT)) for shape in shapes[1:3])
    x = p.RESHAPE(p.input(steps, width), [steps, 1, width])
    table = options("While", condSubgraphIndex=test.number, bodySubgraphIndex=body.number)
    ends = [p.tensor(FLOAT if shape else np.int32, shape) for shape in shapes]
    p.append("WHILE", [0, *zeros, x], ends, table)
    return p.RESHAPE(ends[1], [1, steps, width]), ends[2]


@cases(FLOAT, INT8)
def update_slice(p):
    x = p.input(5, 6)
    return p.DYNAMIC_UPDATE_SLICE(x, p.input(2, 3, like=x), [0, 1, 9], like=x)


def delay_line(p, x, name, initial):
    """The last inputs, with those before this one kept in a variable."""
    setup, grid = p.setup, p.grid_of(x)
    setup.append("ASSIGN_VARIABLE", [setup.handle(name), setup.constant(initial, grid)])
    handle = p.handle(name)
    (past,) = p.append("READ_VARIABLE", [handle], [p.tensor(shape=initial.shape, grid=grid)])
    line = p.CONCATENATION(past, x, table=options("Concatenation", axis=1), like=x)
    p.append("ASSIGN_VARIABLE", [handle, p.SLICE(line, [0, 1, 0, 0], [-1] * 4, like=x)])
    return line


@cases(FLOAT, INT8)
def variables(p):
    """Streaming convolutions, as in microWakeWord's models."""
    p.setup = p.subgraph()
    p.append("CALL_ONCE", table=options("CallOnce", initSubgraphIndex=p.setup.number))
    x = p.input(1, 3, 4)
    for name, start in ("first", 0), ("second", 0.5):
        start = p.grid_of(x)[1] if p.quantized else start
        line = delay_line(p, x, name, np.full((1, 2, 3, 4), start, p.dtype))
        x = p.conv(p.PAD(line, [[0, 0], [0, 0], [1, 1], [0, 0]], like=x), 4, width=4, padding=VALID)
    return x


@cases(FLOAT)
def sparse_weights(p):
    """Rows of single elements, as MediaPipe's models have them, and of blocks."""

    def level(size=0, segments=None, indices=None):
        if size:
            return schema.DimensionMetadataT(0, size)
        return schema.DimensionMetadataT(
            1, 0, 2, schema.Uint16VectorT(segments), 3, schema.Uint8VectorT(indices)
        )

    x = p.input(6)
    for order, blocked, levels, count in (
        ([0, 1], None, [level(4), level(0, [0, 2, 2, 3, 5], [0, 4, 5, 1, 2])], 5),
        ([0, 1, 2, 3], [0, 1], [level(2), level(0, [0, 1, 3], [1, 0, 1]), level(2), level(3)], 18),
    ):
        weight = p.operand(count)
        weight.shape, weight.sparsity = [4, 6], schema.SparsityParametersT(order, blocked, levels)
        yield p.FULLY_CONNECTED(x, p.DENSIFY(weight), None, table=options("FullyConnected"))


@cases(FLOAT)
def compressed_weights(p):
    x = p.input(5, 5, 3)
    halves = p.constant(p.codes((4, 3, 3, 3), np.float16))
    bytes_ = p.constant(p.codes((4, 3, 3, 3), INT8), (p.random.uniform(0.01, 0.02, 4), 0))
    bias = p.constant(p.codes(4, FLOAT))
    for weight in halves, bytes_:
        yield p.CONV_2D(x, p.DEQUANTIZE(weight), bias, table=window("Conv2D", SAME, (1, 1)))


def build_program(build, dtype):
    p = Program(dtype)
    results = build(p)
    return p.output(*([results] if hasattr(results, "name") else results))


@pytest.mark.parametrize(("build", "dtype"), CASES)
def test_an_operator_gives_what_litert_gives(tmp_path, build, dtype):
    p = build_program(build, dtype)
    model = p.write(tmp_path / "model.tflite")
    want = LiteRT(model).predict(p.data)
    quantized = any(array.dtype.kind != "f" for array in p.data.values())
    got = predict(model, p.data, "--threads", 1, *(["--codes"] if quantized else []))
    assert list(got) == list(want)
    for name, array in want.items():
        if dtype == FLOAT:
            np.testing.assert_allclose(got[name], array, 1e-4, 1e-5, err_msg=name, strict=False)
        else:
            assert len(np.unique(array)) > 1 or array.size <= 2 * p.rows, f"{name} tells nothing"
            np.testing.assert_array_equal(got[name], array, name)
