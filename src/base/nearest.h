// Finds the valid name that a mistyped one was meant to be.
#pragma once

// Start as {.typed = "..."}, offer every valid name, and read `best` (NULL if none was offered).
typedef struct {
    const char *typed, *best;
    int distance; // edits between the two, ignoring letter case
} qy_nearest;

void qy_nearest_offer(qy_nearest *nearest, const char *name);
