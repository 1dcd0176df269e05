// Gives each sample of a streaming model the state that the float model had before it.
//
// Some cells of an LSTM count up for as long as a stream lasts. A grid that holds them leaves the
// others a few steps, although they would saturate their readers at a hundredth of their size. So
// such a state is kept within a limit, where that brings the stream's outputs nearer to the float
// model's. Every range and every target of training then follows from the limited states.
#pragma once

#include "ptq/fit.h"

// Completes the source of the fit's samples, on the first call.
qy_status qy_prepare_states(qy_fit *fit, qy_error *err);
