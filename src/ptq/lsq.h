// How ranges move while a model trains.
#pragma once

#include "ptq/adam.h"
#include "ptq/fit.h"

// One step toward the batch's extremes.
void qy_average_range(qy_group *group, const qy_group_trace *trace);

// Whether moving the range can help: not for a fixed or a very fine one, nor an 8-bit input's.
bool qy_range_can_learn(const qy_fit *fit, const qy_group *group);

// Moves each end downhill by about `share` of the range. `moments` is four numbers.
void qy_learn_range(qy_group *group, const qy_group_trace *trace, qy_adam adam, float share,
                    float *moments);

// The same for a weight's pinned scales. `moments` is two numbers for each.
void qy_learn_scales(qy_encoding *e, const float *grads, qy_adam adam, float share, float *moments);

// Pinned scales are those of the folded weight. This keeps each channel's codes as they are when
// its BatchNorm's gain has changed since the last qy_encoding_update. `room` is two floats for each
// channel.
void qy_follow_gains(qy_encoding *e, float *room);
