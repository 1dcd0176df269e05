// Progress on standard error: a bar on a terminal, and an occasional line in a log.
#pragma once

#include "quantry/quantry.h"

typedef struct {
    bool on_terminal;
    bool drawn;     // the terminal's last line holds the bar
    char phase[64]; // the one being timed
    int64_t first, last;
    double started, next_showing; // in seconds
} meter;

meter meter_make(void);
void meter_update(meter *m, const qy_progress_info *progress);
void meter_clear(meter *m);
