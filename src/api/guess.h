// Guesses which command or option an unknown word was meant to be.
#pragma once

typedef struct {
    const char *typed;
    const char *best; // NULL while nothing comes near enough to be of help
    int remoteness;
} qy_guess;

// Start as {.typed = "..."}, and offer every valid name. Of two that are as near, the first stays.
void qy_guess_offer(qy_guess *guess, const char *name);
