// What a rule can ask about a node. docs/targets.md lists the facts.
#pragma once

#include "target/rules.h"

// A fact has a number for each axis that it concerns, and none where it does not apply.
typedef struct {
    int count;
    double at[QY_MAX_RANK];
} qy_numbers;

// A node, and how it is to be quantized. Without a node, only the widths are known.
typedef struct {
    const qy_node *node;
    qy_widths widths;
    int64_t block_size;
} qy_subject;

typedef struct {
    const char *name;
    qy_numbers (*measure)(const qy_subject *subject);
    bool of_widths; // it needs no node
} qy_fact;

extern const qy_fact qy_facts[]; // ends in a NULL name

static inline qy_numbers qy_number(double x) { return (qy_numbers){1, {x}}; }
