// What the command says about itself, all of it drawn from the library's tables.
#pragma once

#include <stdio.h>

#include "quantry/quantry.h"

void print_overview(FILE *out);
void print_command_help(const qy_command_info *command);
void print_manual(void); // for man, in roff

// Prints what the last of `words` could become, one to a line; nothing where it is a file's name.
void print_completions(int count, char *const *words);
