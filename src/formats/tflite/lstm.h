// The operands of UNIDIRECTIONAL_SEQUENCE_LSTM: the first of each run, and the gates within a run.
#pragma once

enum { WEIGHTS = 1, RECURRENT = 5, PEEPHOLES = 9, BIASES = 12, PROJECTION = 16, STATES = 18 };
enum { NORMS = 20, OPERANDS = 24 };
enum { INPUT, FORGET, CANDIDATE, OUTPUT, GATES };
enum { TANH = 4 }; // as QY_TFL_CELL_ACTIVATION

// A gate's place among the rows of the `lstm` operator's weights.
static inline int qy_tfl_gate_place(int gate) { return (gate == INPUT ? 0 : gate % 3 + 1); }
