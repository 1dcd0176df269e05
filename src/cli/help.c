// Help for the terminal, the manual page, and completion.
#include "help.h"

#include <string.h>

#define WIDTH 100
#define HELP_COLUMN 28

static const char tagline[] = "quantize a trained model for an edge NPU";

// Those that the command handles itself.
static const qy_option_info own_options[] = {
    {"json", NULL, "General", "print the result as one JSON object"},
    {"quiet", NULL, "General", "show no progress"},
    {"help", NULL, "General", "show the command's options"},
};

// A command's options, or with NULL all commands': the library's, and then our own.
static const qy_option_info *option_at(const char *command, int index) {
    const qy_option_info *option = qy_option_at(command, index);
    if (option) return option;
    int listed = 0;
    while (qy_option_at(command, listed)) listed++;
    const size_t own = (size_t)(index - listed);
    return own < sizeof own_options / sizeof *own_options ? &own_options[own] : NULL;
}

static bool is_operand(const qy_command_info *command, const qy_option_info *option) {
    return strcmp(option->name, command->operand) == 0;
}

static bool has_short_name(const qy_option_info *option) {
    return strcmp(option->name, "output") == 0;
}

// Wraps `text` between HELP_COLUMN and WIDTH, on a line that has reached `column`.
static void print_wrapped(const char *text, int column) {
    if (column + 2 > HELP_COLUMN) {
        putchar('\n');
        column = 0;
    }
    while (*text) {
        int length = (int)strlen(text);
        if (length > WIDTH - HELP_COLUMN)
            for (length = WIDTH - HELP_COLUMN; text[length] != ' ';) length--;
        printf("%*s%.*s\n", HELP_COLUMN - column, "", length, text);
        text += length + (text[length] == ' ');
        column = 0;
    }
}

void print_overview(FILE *out) {
    fprintf(out, "quantry: %s\n\nUsage: quantry COMMAND [OPTIONS]\n\n", tagline);
    const qy_command_info *command;
    for (int i = 0; (command = qy_command_at(i)); i++)
        fprintf(out, "  %-9s %s\n", command->name, command->summary);
    command = qy_command_at(0);
    fprintf(out, "\nFor example:\n  quantry %s %s\n", command->name, command->example);
    fprintf(out,
            "\n`quantry COMMAND --help` lists its options; `quantry --version` the version.\n");
}

void print_command_help(const qy_command_info *command) {
    printf("quantry %s: %s\n\n", command->name, command->summary);
    printf("Usage: quantry %s %s [OPTIONS]\n", command->name, command->usage);
    const char *section = "";
    const qy_option_info *option;
    for (int i = 0; (option = option_at(command->name, i)); i++) {
        if (is_operand(command, option)) continue;
        if (strcmp(section, option->section) != 0) printf("\n%s:\n", option->section);
        section = option->section;
        int column = printf("  %s--%s", has_short_name(option) ? "-o, " : "", option->name);
        if (option->value) column += printf(" %s", option->value);
        char help[256];
        snprintf(help, sizeof help, "%s%s", option->help, option->repeats ? "; may repeat" : "");
        print_wrapped(help, column);
    }
    printf("\nFor example:\n  quantry %s %s\n", command->name, command->example);
}

// roff would turn a plain hyphen into one that cannot be pasted into a shell.
static void print_roff(const char *before, const char *text, const char *after) {
    fputs(before, stdout);
    for (; *text; text++) {
        if (*text == '-') putchar('\\');
        putchar(*text);
    }
    fputs(after, stdout);
}

static bool takes(const qy_command_info *command, const qy_option_info *wanted) {
    const qy_option_info *option;
    for (int i = 0; (option = option_at(command->name, i)); i++)
        if (option == wanted) return !is_operand(command, option);
    return false;
}

static void print_manual_option(const qy_option_info *option, const char **section) {
    char owners[128] = "";
    const qy_command_info *command;
    for (int i = 0; (command = qy_command_at(i)); i++) {
        const size_t used = strlen(owners);
        if (takes(command, option))
            snprintf(owners + used, sizeof owners - used, "%s%s", used ? ", " : "", command->name);
    }
    if (!owners[0]) return;
    if (strcmp(*section, option->section) != 0) printf(".SS %s\n", option->section);
    *section = option->section;
    printf(".TP\n%s", has_short_name(option) ? "\\fB\\-o\\fR, " : "");
    print_roff("\\fB\\-\\-", option->name, "\\fR");
    if (option->value) print_roff(" \\fI", option->value, "\\fR");
    print_roff("\n\\&", option->help, option->repeats ? "; may repeat" : "");
    printf(" [%s]\n", owners);
}

void print_manual(void) {
    printf(".TH QUANTRY 1 \"\" \"Quantry %s\"\n", qy_version());
    printf(".SH NAME\nquantry \\- %s\n.SH SYNOPSIS\n.nf\n", tagline);
    const qy_command_info *command;
    for (int i = 0; (command = qy_command_at(i)); i++) {
        printf("\\fBquantry %s\\fR ", command->name);
        print_roff("", command->usage, "\n");
    }
    printf(
        ".fi\n.SH DESCRIPTION\n"
        "Quantry reads a float model (ONNX, PyTorch .pt2 or TFLite) and some data, and writes an "
        "integer model that obeys a target's rules.\n"
        "Results go to standard output; progress and warnings go to standard error.\n");
    for (int i = 0; (command = qy_command_at(i)); i++)
        printf(".TP\n.B %s\n%s\n", command->name, command->summary);
    printf(".SH OPTIONS\nEach ends with the commands that take it.\n");
    const char *section = "";
    const qy_option_info *option;
    for (int i = 0; (option = option_at(NULL, i)); i++) print_manual_option(option, &section);
    printf(".SH EXIT STATUS\n0 on success, 2 for a wrong call or bad input, and 1 for any other "
           "failure.\nA failed run leaves existing files as they were.\n.SH EXAMPLES\n.nf\n");
    for (int i = 0; (command = qy_command_at(i)); i++) {
        printf("quantry %s ", command->name);
        print_roff("", command->example, "\n");
    }
    printf(".fi\n");
}

static void offer(const char *typed, const char *dashes, const char *word, size_t length) {
    char candidate[64];
    snprintf(candidate, sizeof candidate, "%s%.*s", dashes, (int)length, word);
    if (strncmp(candidate, typed, strlen(typed)) == 0) puts(candidate);
}

static void offer_values(const char *typed, const qy_option_info *option) {
    const char *word;
    if (strcmp(option->name, "target") == 0)
        for (int i = 0; (word = qy_target_at(i)); i++) offer(typed, "", word, strlen(word));
    if (!strchr(option->value, '|')) return;
    for (word = option->value; *word; word += *word == '|') {
        const size_t length = strcspn(word, "|");
        offer(typed, "", word, length);
        word += length;
    }
}

// The option whose value follows `word`, or else the command's operand.
static const char *option_after(const qy_command_info *command, const char *word) {
    if (strcmp(word, "-o") == 0) return "output";
    return strncmp(word, "--", 2) == 0 ? word + 2 : command->operand;
}

void print_completions(int count, char *const *words) {
    const char *typed = count > 0 ? words[count - 1] : "";
    const qy_command_info *command;
    qy_error unknown;
    if (count < 2 || (count == 2 && strcmp(words[0], "help") == 0)) {
        for (int i = 0; (command = qy_command_at(i)); i++)
            offer(typed, "", command->name, strlen(command->name));
        return;
    }
    if (qy_command_find(words[0], &command, &unknown) != QY_OK) return;
    const qy_option_info *option;
    if (typed[0] == '-') {
        for (int i = 0; (option = option_at(command->name, i)); i++)
            if (!is_operand(command, option))
                offer(typed, "--", option->name, strlen(option->name));
        return;
    }
    const char *name = option_after(command, words[count - 2]);
    if (qy_option_find(command->name, name, &option, &unknown) == QY_OK && option->value)
        offer_values(typed, option);
}
