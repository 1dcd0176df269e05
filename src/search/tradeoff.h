// A model of what each choice of widths costs in noise and in the device's time, and a search in
// it.
//
// A site is what one choice decides: it is narrow or wide. A tensor runs from the site that makes
// it, through any views and requantizations, to the sites that read it. It is rounded to the narrow
// width unless all of those are wide.
#pragma once

#include "target/rules.h"

typedef struct qy_site {
    const qy_node *node; // its first
    qy_widths narrow;
    bool is_product, is_free, is_wide; // only a free one may change
    bool stays_wide;
    double macs, elements;
    QY_LIST(struct qy_link *) links; // the tensors that it makes or reads
    qy_sides smooth;                 // a result of the search
    int mark;
} qy_site;

// Costs are infinite where there is no smoother.
typedef struct {
    qy_site *site;
    double noise, smoothed; // if the tensor is rounded for this site's sake
} qy_link_end;

typedef struct qy_link {
    double elements;
    qy_link_end maker; // without a site for an input
    QY_LIST(qy_link_end) readers;
    int mark;
} qy_link;

typedef struct {
    QY_LIST(qy_site *) sites;
    QY_LIST(qy_link *) links;
    double fixed_noise; // of the weights
} qy_tradeoff;

// Starts with products narrow and all else wide. Widens the products that gain most, up to a share
// of all multiply-accumulates, and then narrows whatever does not earn its time.
qy_status qy_trade_off(qy_tradeoff *t, qy_arena *scratch, qy_error *err);
