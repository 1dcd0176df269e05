// What labels need to know of the feed that they go with.
#pragma once

#include "data/match.h"

// The match that the feed's rows are counted by.
const qy_match *qy_feed_leader(const qy_feed *feed);
const qy_data *qy_feed_data(const qy_feed *feed);
qy_warnings *qy_feed_warnings(const qy_feed *feed);

// Passes on what the reader had to say about the files.
qy_status qy_repeat_notes(const qy_data *data, qy_warnings *warnings, qy_error *err);
