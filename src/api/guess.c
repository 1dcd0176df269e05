// People mistype a name, shorten it, lengthen it, or bring another tool's word for the same thing.
#include "api/guess.h"

#include <stdbool.h>
#include <string.h>
#include <strings.h>

#include "base/nearest.h"
#include "base/size.h"

// How remote each kind of likeness is. A slip of the fingers counts its edits.
enum { SYNONYM = 0, MOST_SLIPS = 2, WORD_OF_IT, START_OF_IT, VAGUE, UNLIKE = 1000 };

static const struct {
    const char *theirs, *ours;
} synonyms[] = {
    {"quantize", "ptq"},     {"quantise", "ptq"},   {"calibrate", "ptq"},   {"train", "qat"},
    {"finetune", "qat"},     {"export", "convert"}, {"info", "inspect"},    {"infer", "run"},
    {"predict", "run"},      {"input", "data"},     {"images", "data"},     {"calib", "data"},
    {"calibration", "data"}, {"val", "eval"},       {"validation", "eval"}, {"out", "output"},
    {"backend", "target"},   {"device", "target"},  {"dtype", "bits"},      {"learning-rate", "lr"},
    {"jobs", "threads"},
};

static bool is_synonym(const char *typed, const char *name) {
    for (size_t i = 0; i < QY_COUNT(synonyms); i++)
        if (strcasecmp(typed, synonyms[i].theirs) == 0) return strcmp(name, synonyms[i].ours) == 0;
    return false;
}

// As "batch" is of "batch-size", and "samples" of "num_samples".
static bool is_word_of(const char *name, const char *typed) {
    while (*typed) {
        const size_t length = strcspn(typed, "-_");
        if (length == strlen(name) && strncasecmp(typed, name, length) == 0) return true;
        typed += length + (typed[length] != '\0');
    }
    return false;
}

static int remoteness(const char *typed, const char *name) {
    if (is_synonym(typed, name)) return SYNONYM;
    qy_nearest nearest = {.typed = typed};
    qy_nearest_offer(&nearest, name);
    const size_t a = strlen(typed), b = strlen(name);
    const bool mostly_alike = (size_t)nearest.distance <= QY_MAX(a, b) / 2;
    if (mostly_alike && nearest.distance <= MOST_SLIPS) return nearest.distance;
    if (is_word_of(name, typed)) return WORD_OF_IT;
    if (a > 0 && strncasecmp(typed, name, QY_MIN(a, b)) == 0) return START_OF_IT;
    return mostly_alike ? VAGUE + nearest.distance : UNLIKE;
}

void qy_guess_offer(qy_guess *guess, const char *name) {
    const int found = remoteness(guess->typed, name);
    if (found == UNLIKE || (guess->best && found >= guess->remoteness)) return;
    guess->best = name;
    guess->remoteness = found;
}
