// The names of the methods that can be left out.
#include <stdio.h>
#include <string.h>

#include "base/nearest.h"
#include "ptq/fit.h"

static const struct {
    const char *name;
    qy_method method;
} methods[] = {
    {"equalization", QY_EQUALIZATION},
    {"weight-ranges", QY_WEIGHT_CLIPPING},
    {"compensation", QY_GPTQ},
    {"scale-search", QY_SCALE_SEARCH},
    {"bias-correction", QY_BIAS_CORRECTION},
    {"gain-correction", QY_GAIN_CORRECTION},
    {"clipping", QY_CLIPPING},
    {"learned-rounding", QY_ADAROUND},
    {"learned-ranges", QY_LSQ},
    {"dropping", QY_DROPPING},
    {"damping", QY_DAMPING},
    {"reestimation", QY_REESTIMATION},
    {"rotation", QY_ROTATION},
    {"float-ends", QY_FLOAT_ENDS},
    // The same under their published names.
    {"smoothing", QY_EQUALIZATION},
    {"gptq", QY_GPTQ},
    {"adaround", QY_ADAROUND},
    {"lsq", QY_LSQ},
};

static qy_status add_method(const char *name, unsigned *out, qy_error *err) {
    qy_nearest nearest = {.typed = name};
    for (size_t i = 0; i < QY_COUNT(methods); i++) {
        qy_nearest_offer(&nearest, methods[i].name);
        if (nearest.distance > 0) continue;
        *out |= methods[i].method;
        return QY_OK;
    }
    return qy_fail(err, QY_INVALID_ARGUMENT, "there is no method '%s'; did you mean '%s'?", name,
                   nearest.best);
}

qy_status qy_methods_parse(const char *text, unsigned *out, qy_error *err) {
    *out = 0;
    for (text += strspn(text, ", "); *text; text += strspn(text, ", ")) {
        const size_t length = strcspn(text, ", ");
        char name[64];
        snprintf(name, sizeof name, "%.*s", (int)QY_MIN(length, sizeof name - 1), text);
        QY_TRY(add_method(name, out, err));
        text += length;
    }
    return QY_OK;
}
