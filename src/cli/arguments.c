// Options come as `--name value`, `--name=value` or `-o value`, before or after the one operand.
// The library knows their names and checks their values.
#include "arguments.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define MOST_PATHS 16

typedef struct {
    invocation *call;
    char *const *next, *const *end;
    const qy_option_info *paths[MOST_PATHS]; // the options that have named one
    int n_paths;
    bool has_operand;
    bool follows_value; // the last word was an option's value
    qy_error *err;
} reader;

static qy_status refuse(qy_error *err, const char *before, const char *word, const char *after) {
    snprintf(err->message, sizeof err->message, "%s%.200s%s", before, word, after);
    for (char *c = err->message; *c; c++)
        if (!isprint((unsigned char)*c)) *c = '?';
    return QY_INVALID_ARGUMENT;
}

bool asks_for_help(int count, char *const *words) {
    for (int i = 0; i < count && strcmp(words[i], "--") != 0; i++)
        if (strcmp(words[i], "--help") == 0 || strcmp(words[i], "-h") == 0) return true;
    return false;
}

// A later number or choice overrides an earlier one, but `--data a --data b` would drop a silently.
static qy_status note_path(reader *r, const qy_option_info *option) {
    if (!option->is_path || option->repeats) return QY_OK;
    for (int i = 0; i < r->n_paths; i++)
        if (r->paths[i] == option) return refuse(r->err, "--", option->name, " can be given once");
    if (r->n_paths < MOST_PATHS) r->paths[r->n_paths++] = option;
    return QY_OK;
}

// A value may start with one dash, as a negative number does.
static const char *take_value(reader *r) {
    if (r->next == r->end || strncmp(*r->next, "--", 2) == 0 || strcmp(*r->next, "-o") == 0)
        return NULL;
    return *r->next++;
}

static qy_status set_option(reader *r, const char *name, const char *value) {
    invocation *call = r->call;
    const qy_option_info *option;
    qy_status status = qy_option_find(call->command->name, name, &option, r->err);
    if (status == QY_OK) status = note_path(r, option);
    if (status != QY_OK) return status;
    if (option->value && !value) value = take_value(r);
    r->follows_value = value != NULL;
    call->has_output |= strcmp(name, "output") == 0 || strcmp(name, "also") == 0;
    call->has_checkpoint |= strcmp(name, "checkpoint") == 0;
    return qy_task_set(call->task, name, value, r->err);
}

static qy_status read_option(reader *r, const char *word) {
    const bool json = strcmp(word, "--json") == 0, quiet = strcmp(word, "--quiet") == 0;
    r->call->json |= json;
    r->call->quiet |= quiet;
    if (json || quiet) return QY_OK;
    if (strcmp(word, "-o") == 0) return set_option(r, "output", NULL);
    if (word[1] != '-')
        return refuse(r->err, "there is no option ", word, "; all but -o start with two dashes");
    const char *equals = strchr(word, '=');
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(word + 2, "="), word + 2);
    return set_option(r, name, equals ? equals + 1 : NULL);
}

static qy_status read_operand(reader *r, const char *word) {
    if (r->has_operand && r->follows_value)
        return refuse(r->err, "'", word,
                      "' is one word too many; an option takes one value, with commas in a list");
    if (r->has_operand)
        return refuse(r->err, "'", word, "' needs an option before it, such as --data or -o");
    r->has_operand = true;
    const qy_status status = set_option(r, r->call->command->operand, word);
    r->follows_value = false;
    return status;
}

qy_status read_arguments(int count, char *const *words, invocation *call, qy_error *err) {
    reader r = {.call = call, .next = words, .end = words + count, .err = err};
    bool options_ended = false;
    qy_status status = QY_OK;
    while (status == QY_OK && r.next < r.end) {
        const char *word = *r.next++;
        if (options_ended || word[0] != '-' || !word[1])
            status = read_operand(&r, word);
        else if (strcmp(word, "--") == 0)
            options_ended = true;
        else
            status = read_option(&r, word);
    }
    // The library can do without, since its caller gets the model; here it would be lost.
    const qy_option_info *output;
    qy_error none;
    if (status == QY_OK && r.has_operand && !call->has_output &&
        qy_option_find(call->command->name, "output", &output, &none) == QY_OK)
        return refuse(err, "", call->command->name, " needs a file to write, as -o FILE");
    return status;
}
