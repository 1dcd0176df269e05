// A run's checkpoint folder: saving to it, and going on from it under whatever plan today's
// Quantry makes. Without a folder in the job's options, these only keep `best`.
#pragma once

#include "train/checkpoint.h"
#include "train/schedule.h"

typedef struct {
    qy_fit *fit;
    const char *path;
    qy_checkpoint run;   // this run's identity and rewrites
    qy_checkpoint saved; // what it goes on from, whose arrays last until they are loaded
    qy_arena loading;    // holds `saved`
    bool resumes;
    bool extends;           // by more steps than the saved run had
    int calibrated;         // ranges that it lacked
    uint8_t *best, *latest; // snapshots of fit->fitted: at the best step, and as it was loaded
} qy_resumer;

// Locks the folder for as long as `arena` lasts, and makes the schedule. With a checkpoint to
// resume, it may plan the fit again, and leaves it trained as far as that was, and calibrated. One
// that is not to be resumed is set aside with a warning.
qy_status qy_resume_fit(qy_fit *fit, qy_arena *arena, qy_schedule *schedule, qy_resumer *r,
                        qy_error *err);
// Loads the rest, once it has been made: the step, the moments and the history.
qy_status qy_resume_state(qy_resumer *resumer, const qy_store *state, qy_error *err);

qy_status qy_save_run(const qy_resumer *resumer, const qy_store *state, qy_error *err);
