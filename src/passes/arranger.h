// What the files behind qy_arrange share. "Old" values are those of the graph as it came.
#pragma once

#include "passes/moves.h"

// How an old tensor is held in the new graph.
typedef struct {
    qy_value *stored; // has the bytes of transpose(the tensor, order), under any shape
    qy_perm order;
    qy_value *other; // the same in `other_order`, once a reader has needed that
    qy_perm other_order;
} qy_arranged;

typedef struct {
    qy_graph *graph;
    qy_builder b;
    qy_arena *scratch;
    bool channels_last, turn_ports;
    bool *pictures;    // by old value id: its axes are the batch, channels, and height and width
    qy_arranged *held; // by old value id
} qy_arranger;

// layout_pictures.c
qy_status qy_find_pictures(qy_arranger *a);
bool qy_is_picture_op(const qy_node *node);
// Whether the operand's axes are to be turned along with the node's.
bool qy_turns_along(const qy_node *node, int operand);

// layout_storage.c
void qy_hold(qy_arranger *a, const qy_value *old, qy_value *stored, qy_perm order);
// The order in which a tensor is held, once leading axes of size 1 have brought it to `rank`.
qy_perm qy_held_order(const qy_arranger *a, const qy_value *old, int rank);
// Whether both orders put the elements of such a tensor in the same places.
bool qy_same_bytes(const qy_arranger *a, const qy_shape *shape, qy_perm p, qy_perm q);
// The tensor, lifted to the rank of `order` and transposed by it.
qy_value *qy_in_order(qy_arranger *a, const qy_value *old, qy_perm order);
qy_value *qy_in_order_as(qy_arranger *a, const qy_value *old, qy_perm order, qy_shape as);
qy_value *qy_in_own_order(qy_arranger *a, const qy_value *old); // NULL for NULL
// These hold the node's result where its operand lies, if they can.
qy_status qy_absorb_view(qy_arranger *a, const qy_node *node);
void qy_absorb_transpose(qy_arranger *a, const qy_node *node);
