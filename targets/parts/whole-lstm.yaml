version: 1
summary: a runtime that has TFLite's integer UNIDIRECTIONAL_SEQUENCE_LSTM
rules:
  - formats: tflite
    whole_lstm: true
    source: the kernels of LiteRT and TFLite Micro
    confirmed: LiteRT 2.4.1 and TFLite Micro 0.dev20261023182759
  - formats: [onnx, pt2]
    whole_lstm: false
    source: every file of a run has the same integers, and these have no such operator
    confirmed: no
