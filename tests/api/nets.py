"""Small ONNX models for the tests of what users touch."""

from support.builder import Sketch, reference


def classifier(rows=128, size=8, **settings):
    """Conv, BatchNorm and ReLU, a pool, and four classes."""
    s = Sketch(rows=rows, **settings)
    image = s.input(3, size, size, lo=0, name="image")
    features = s.Relu(s.norm(s.conv(image, 8, name="stem"), name="norm"), name="relu")
    pooled = s.MaxPool(features, kernel_shape=[size // 2 - 1] * 2, strides=[size // 2 - 1] * 2)
    return s.output(s.linear(s.Flatten(pooled), 4, name="head"))


def float_classes(sketch):
    (logits,) = reference(sketch.model(), sketch.data).values()
    return logits.argmax(1)


def regressor(rows=256):
    """From 8 numbers to 1."""
    s = Sketch(rows=rows)
    return s.output(s.linear(s.Relu(s.linear(s.input(8, name="x"), 32)), 1, name="y"))


def batches(*arrays, size=24):
    return ([array[at : at + size] for array in arrays] for at in range(0, len(arrays[0]), size))
