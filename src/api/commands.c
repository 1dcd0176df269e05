// The table of commands, and the ways to look up a command, an option or a target.
#include <stdio.h>
#include <string.h>

#include "api/guess.h"
#include "api/task.h"

// clang-format off
static const qy_command commands[] = {
    {{"ptq", "model", "MODEL --data PATH -o FILE",
      "calibrate a float model, and write the integer model",
      "net.onnx --data photos/ --scale 1/255 --target ethos-u55 -o net.tflite"},
     QY_FOR_PTQ, qy_do_quantize},
    {{"qat", "model", "MODEL --data PATH -o FILE",
      "calibrate a float model, train it for quantization, and write it",
      "net.pt2 --data x.npy --labels y.npy --bits w4a8 --epochs 1 -o net.q.pt2"},
     QY_FOR_QAT, qy_do_quantize},
    {{"eval", "model", "MODEL --data PATH [--labels PATH] [--against FLOAT_MODEL]",
      "score a model against labels, or against its float model",
      "net.q.onnx --data x.npy --labels y.npy --against net.onnx"},
     QY_FOR_EVAL, qy_do_eval},
    {{"run", "model", "MODEL --data PATH -o FILE.npz",
      "save a model's outputs for each sample",
      "net.q.onnx --data x.npy -o outputs.npz"},
     QY_FOR_RUN, qy_do_run},
    {{"convert", "model", "MODEL -o FILE",
      "write a model in another format, with BatchNorm folded and every scale kept",
      "net.q.onnx -o net.tflite"},
     QY_FOR_CONVERT, qy_do_convert},
    {{"inspect", "model", "MODEL [--target NAME]",
      "show units, ranges, and what runs on the NPU or why not; needs no data",
      "net.onnx --target neutron-c"},
     QY_FOR_INSPECT, qy_do_inspect},
    {{"targets", "target", "[NAME]",
      "list the targets, or print the file of one",
      "ethos-u55 > mine.yaml"},
     QY_FOR_TARGETS, qy_do_targets},
};
// clang-format on

const char *qy_version(void) { return QUANTRY_VERSION; }

const char *qy_target_at(int index) { return index < 0 ? NULL : qy_target_name(index); }

const qy_command_info *qy_command_at(int index) {
    return index >= 0 && index < (int)QY_COUNT(commands) ? &commands[index].info : NULL;
}

qy_status qy_command_named(const char *name, const qy_command **out, qy_error *err) {
    qy_guess guess = {.typed = name};
    for (size_t i = 0; i < QY_COUNT(commands); i++) {
        *out = &commands[i];
        if (strcmp(commands[i].info.name, name) == 0) return QY_OK;
        qy_guess_offer(&guess, commands[i].info.name);
    }
    if (guess.best)
        return qy_fail(err, QY_INVALID_ARGUMENT, "there is no command '%s'; did you mean %s?", name,
                       guess.best);
    return qy_fail(err, QY_INVALID_ARGUMENT,
                   "there is no command '%s'; `quantry --help` lists them", name);
}

typedef struct {
    char text[80];
} command_list;

// "ptq, qat and eval"
static command_list commands_taking(const char *name) {
    unsigned owners = 0;
    for (const qy_option *option = qy_options; option->info.name; option++)
        if (strcmp(option->info.name, name) == 0) owners |= option->commands;
    command_list list = {""};
    for (size_t i = 0; i < QY_COUNT(commands); i++) {
        if (!(owners & commands[i].bit)) continue;
        owners &= ~commands[i].bit;
        const size_t used = strlen(list.text);
        const char *separator = owners ? ", " : " and ";
        snprintf(list.text + used, sizeof list.text - used, "%s%s", used ? separator : "",
                 commands[i].info.name);
    }
    return list;
}

qy_status qy_option_named(const qy_command *command, const char *name, const qy_option **out,
                          qy_error *err) {
    qy_guess own = {.typed = name}, any = {.typed = name};
    for (const qy_option *option = qy_options; option->info.name; option++) {
        qy_guess_offer(&any, option->info.name);
        if (!(option->commands & command->bit)) continue;
        *out = option;
        if (strcmp(option->info.name, name) == 0) return QY_OK;
        qy_guess_offer(&own, option->info.name);
    }
    if (!any.best)
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "there is no option --%s; `quantry %s --help` lists them", name,
                       command->info.name);
    if (own.best && own.remoteness == any.remoteness)
        return qy_fail(err, QY_INVALID_ARGUMENT, "there is no option --%s; did you mean --%s?",
                       name, own.best);
    return qy_fail(err, QY_INVALID_ARGUMENT, "%s has no option --%s; --%s belongs to %s",
                   command->info.name, name, any.best, commands_taking(any.best).text);
}

qy_status qy_command_find(const char *name, const qy_command_info **out, qy_error *err) {
    const qy_command *command;
    const qy_status status = qy_command_named(name, &command, err);
    *out = status == QY_OK ? &command->info : NULL;
    return qy_leave(status, err);
}

qy_status qy_option_find(const char *command, const char *name, const qy_option_info **out,
                         qy_error *err) {
    const qy_command *owner;
    const qy_option *option = NULL;
    qy_status status = qy_command_named(command, &owner, err);
    if (status == QY_OK) status = qy_option_named(owner, name, &option, err);
    *out = status == QY_OK ? &option->info : NULL;
    return qy_leave(status, err);
}

const qy_option_info *qy_option_at(const char *command, int index) {
    const qy_command *owner = NULL;
    qy_error unknown;
    if (command && qy_command_named(command, &owner, &unknown) != QY_OK) return NULL;
    for (const qy_option *option = qy_options; option->info.name; option++)
        if ((!owner || option->commands & owner->bit) && index-- == 0) return &option->info;
    return NULL;
}
