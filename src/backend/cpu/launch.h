// How the CPU runs a launch. The files launch_*.c define one qy_cpu_ID for each kernel's id; they
// unpack its arguments, and leave the heavy loops to the table of kernels.h.
#pragma once

#include <assert.h>
#include <string.h>

#include "backend/backend.h"
#include "backend/cpu/kernels.h"

typedef struct {
    const void *descriptor;
    void *const *arguments;
    int n_arguments;
    const qy_node *node;
    const qy_kernels *kernels;
    qy_team team;
    qy_error *err;
} qy_cpu_call;

typedef struct {
    qy_status (*run)(const qy_cpu_call *call);
    size_t (*scratch)(const void *descriptor, int threads); // optional
} qy_cpu_kernel;

#define QY_DECLARE_CPU_KERNEL(id, name) extern const qy_cpu_kernel qy_cpu_##id;
QY_KERNELS(QY_DECLARE_CPU_KERNEL)

// Declares `name`, a struct of pointers, and fills it with the call's arguments.
#define QY_ARGUMENTS(type, name, call)                                                             \
    type name;                                                                                     \
    assert(sizeof(name) == (call)->n_arguments * sizeof(void *));                                  \
    memcpy(&(name), (call)->arguments, sizeof(name))

static inline qy_rounding qy_group_rounding(const qy_group *group) {
    return qy_rounding_to(group->qparams, &group->format);
}
