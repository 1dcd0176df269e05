// The launches between floats and bytes. Most bytes need none, being written by the pass that
// rounds.
#include "run/bytes.h"

// A smaller tensor is not worth a launch.
enum { LARGE = 1 << 20 };

bool qy_may_be_bytes(const qy_lowering *l, const qy_value *value) {
    const int group = qy_group_of(l, value);
    return group >= 0 && qy_runs_on_codes(l->config) && value->source == QY_SAMPLED &&
           l->config->plan->groups.at[group].format.bits <= 8;
}

static void emit(qy_lowering *l, qy_kernel_id kernel, const qy_value *value, qy_slot to,
                 qy_slot from) {
    const size_t count = qy_held_count(l, value);
    const qy_slot slots[] = {to, from, qy_group_slot(l, qy_group_of(l, value))};
    qy_emit(l->program, kernel, &count, sizeof count, slots, QY_COUNT(slots));
}

static qy_slot *bytes_of(const qy_lowering *l, const qy_value *value, qy_memory_format layout) {
    qy_value_slots *held = qy_held(l, value);
    return &held->bytes[qy_layouts_differ(&value->shape) ? layout : held->home];
}

qy_slot qy_fetch_bytes(qy_lowering *l, const qy_value *value, qy_memory_format layout) {
    qy_slot *bytes = bytes_of(l, value, layout);
    if (!*bytes) {
        *bytes = qy_slot_new(l->program, qy_held_count(l, value));
        emit(l, QY_KERNEL_TO_BYTES, value, *bytes, qy_fetch(l, value, layout));
    }
    qy_held(l, value)->bytes_in_use = true;
    return *bytes;
}

// The value whose slot this one has, if it is a view.
static qy_viewed origin_of(const qy_lowering *l, qy_viewed at) {
    for (;;) {
        const qy_value_slots *held = qy_held(l, at.value);
        const bool at_home = at.layout == held->home || !qy_layouts_differ(&at.value->shape);
        if (!held->viewed.value || !at_home) return at;
        at = held->viewed;
    }
}

void qy_keep_as_bytes(qy_lowering *l, const qy_value *value, qy_memory_format layout) {
    const qy_viewed origin = origin_of(l, (qy_viewed){value, layout});
    if (qy_may_be_bytes(l, origin.value) && qy_held_count(l, value) >= LARGE)
        qy_fetch_bytes(l, origin.value, origin.layout);
}

qy_slot qy_recall(qy_lowering *l, const qy_value *value, qy_memory_format layout) {
    const qy_viewed origin = origin_of(l, (qy_viewed){value, layout});
    value = origin.value;
    layout = origin.layout;
    const bool pays = qy_held(l, value)->bytes_in_use || qy_held_count(l, value) >= LARGE;
    if (!pays || !*bytes_of(l, value, layout)) return qy_fetch(l, value, layout);
    const qy_slot floats = qy_slot_for(l, value);
    emit(l, QY_KERNEL_FROM_BYTES, value, floats, qy_fetch_bytes(l, value, layout));
    return floats;
}

qy_slot qy_recall_bf16(qy_lowering *l, const qy_value *value, qy_memory_format layout) {
    const qy_slot codes = qy_slot_new(l->program, qy_held_count(l, value) * sizeof(qy_bf16));
    emit(l, QY_KERNEL_FROM_BYTES_TO_BF16, value, codes, qy_fetch_bytes(l, value, layout));
    return codes;
}
