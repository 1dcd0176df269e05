// What makes a run this one and no other: all that the user gave, and nothing that a release may
// change. So a built-in target counts by its name, and the user's own files by what they say.
#pragma once

#include "target/source.h"
#include "train/checkpoint.h"
#include "train/schedule.h"

// Reads every sample and label. The result lives in the arena.
qy_status qy_identify(const qy_schedule *schedule, qy_arena *arena, json_t **out, qy_error *err);

// Refuses, by name, whatever both have and differs. `ours` may have more steps.
qy_status qy_identity_check(json_t *saved, json_t *ours, qy_error *err);

// The whole number of that name, or 0.
int64_t qy_identity_number(json_t *identity, const char *name);

// Hashes the classes of the first `count` samples, if the labels are classes.
qy_status qy_hash_classes(qy_labels *labels, int64_t count, qy_arena *arena, uint64_t *hash,
                          qy_error *err);
