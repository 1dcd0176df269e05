// What the user chose of a job's rules, apart from what is built in and may change with a release.
#pragma once

#include "target/rules.h"

typedef struct {
    uint64_t target, recipe; // hashes of the rules in the user's own files; or 0 for none
    bool fixes_ranges;       // the recipe does
    int block_size;
    bool fixes_rotation, rotates; // the recipe does
} qy_rules_source;

qy_rules_source qy_rules_source_of(const qy_rules *rules);
