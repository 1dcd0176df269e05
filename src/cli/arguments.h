// Reads a command's arguments into a task.
#pragma once

#include "quantry/quantry.h"

typedef struct {
    qy_task *task;
    const qy_command_info *command;
    bool json, quiet;
    bool has_output, has_checkpoint;
} invocation;

bool asks_for_help(int count, char *const *words);

// `words` are those after the command's name.
qy_status read_arguments(int count, char *const *words, invocation *call, qy_error *err);
