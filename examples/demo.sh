#!/bin/sh
# Quantizes a small Fashion-MNIST classifier to 4-bit weights and 8-bit activations for an Arm
# NPU, first by calibration alone and then by training. Needs Debian's dataset-fashion-mnist.
set -eu
cd "$(dirname "$0")/.."

quantry=${QUANTRY:-build/quantry}
fashion=/usr/share/datasets/fashion-mnist
out=build/demo

quantize() {
    command=$1
    shift
    "$quantry" "$command" examples/fashion.onnx --target ethos-u55 --bits w4a8 --scale 1/255 \
        --data $fashion/train-images-idx3-ubyte.gz \
        --eval $fashion/t10k-images-idx3-ubyte.gz \
        --eval-labels $fashion/t10k-labels-idx1-ubyte.gz \
        -o "$out/$command.onnx" "$@"
}

mkdir -p $out
printf '== Post-training quantization, from unlabelled pictures\n\n'
quantize ptq
printf '\n== Quantization-aware training\n\n'
quantize qat --labels $fashion/train-labels-idx1-ubyte.gz --epochs 2 --report $out/report.html
