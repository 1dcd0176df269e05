#include "search/tradeoff.h"

#include <math.h>

// Shares of the multiply-accumulates that may be wide: as a rule; and where one large layer causes
// most of the noise, as the stem of YOLOX-nano does, for the others and in all.
#define WIDE_SHARE 0.14
#define OTHERS_SHARE 0.06
#define MOST_SHARE 0.195
// Time is counted in narrow multiply-accumulates. NPUs pass far fewer elements a cycle through
// their other units, and anything wide takes twice as long.
#define ELEMENT_TIME 32.0
// A tenth more time must remove this many tenths of the noise.
#define EXCHANGE 0.5
enum { MOST_SWEEPS = 8 };

typedef struct {
    qy_tradeoff *t;
    double price;   // of time, in noise
    qy_site **move; // the sites that change together
    int n_moved, mark;
} searcher;

static bool is_wide(const qy_link_end *end) { return end->site && end->site->is_wide; }

static double site_time(const qy_site *site) {
    return (site->macs + ELEMENT_TIME * site->elements) * (site->is_wide ? 2 : 1);
}

// Noise and priced time, with a smoother where that comes to less. Says whether it does.
static double link_cost(const qy_link *link, double price, bool *smooths) {
    const bool from_wide = is_wide(&link->maker);
    const double pass = price * ELEMENT_TIME * link->elements;
    double noise = from_wide ? 0 : link->maker.noise,
           smoothed = from_wide ? 0 : link->maker.smoothed;
    bool requantizes = false;
    for (const qy_link_end *end = link->readers.at; end != QY_END(link->readers); end++) {
        requantizes |= link->maker.site && is_wide(end) != from_wide;
        if (is_wide(end)) continue;
        noise = fmax(noise, end->noise);
        smoothed = from_wide ? fmax(smoothed, end->smoothed) : INFINITY;
    }
    *smooths = requantizes && smoothed + 2 * pass < noise;
    return (*smooths ? smoothed + 2 * pass : noise) + (requantizes ? pass : 0);
}

// Returns the noise.
static double set_price(searcher *s) {
    double noise = s->t->fixed_noise, time = 1;
    bool smooths;
    for (int i = 0; i < s->t->links.count; i++) noise += link_cost(s->t->links.at[i], 0, &smooths);
    for (int i = 0; i < s->t->sites.count; i++) time += site_time(s->t->sites.at[i]);
    s->price = EXCHANGE * noise / time;
    return noise;
}

// Moves.

static void start_move(searcher *s) { s->n_moved = 0, s->mark++; }

// Narrowing leaves the products alone.
static void include(searcher *s, qy_site *site, bool to_wide) {
    if (!site || !site->is_free || site->is_wide == to_wide || site->mark == s->mark) return;
    if (!to_wide && (site->is_product || site->stays_wide)) return;
    site->mark = s->mark;
    s->move[s->n_moved++] = site;
}

static void include_ends(searcher *s, const qy_link *link, bool to_wide) {
    include(s, link->maker.site, to_wide);
    for (int i = 0; i < link->readers.count; i++) include(s, link->readers.at[i].site, to_wide);
}

static void flip(const searcher *s) {
    for (int i = 0; i < s->n_moved; i++) s->move[i]->is_wide = !s->move[i]->is_wide;
}

static double cost_around(searcher *s) {
    double cost = 0;
    bool smooths;
    s->mark++;
    for (int i = 0; i < s->n_moved; i++) {
        cost += s->price * site_time(s->move[i]);
        for (int k = 0; k < s->move[i]->links.count; k++) {
            qy_link *link = s->move[i]->links.at[k];
            if (link->mark != s->mark) cost += link_cost(link, s->price, &smooths);
            link->mark = s->mark;
        }
    }
    return cost;
}

static double gain_of_move(searcher *s) {
    const double before = cost_around(s);
    flip(s);
    const double after = cost_around(s);
    flip(s);
    return before - after;
}

// Each site alone is a move, and so are the ends of each tensor.
static int count_moves(const searcher *s) { return s->t->sites.count + s->t->links.count; }

// Returns its multiply-accumulates.
static double make_move(searcher *s, int index, bool to_wide) {
    start_move(s);
    if (index < s->t->sites.count)
        include(s, s->t->sites.at[index], to_wide);
    else
        include_ends(s, s->t->links.at[index - s->t->sites.count], to_wide);
    double macs = 0;
    for (int i = 0; i < s->n_moved; i++) macs += s->move[i]->macs;
    return macs;
}

// The search.

// Makes the move that removes over half of the noise, if there is one; by gain for their size,
// small moves would leave it no room. Returns its multiply-accumulates.
static double widen_main_cause(searcher *s, double room) {
    double most = set_price(s) / 2;
    int best = -1;
    for (int i = 0; i < s->t->sites.count; i++) {
        const double macs = make_move(s, i, true);
        const double gain = macs > 0 && macs <= room ? gain_of_move(s) : 0;
        if (gain > most) most = gain, best = i;
    }
    if (best < 0) return 0;
    const double macs = make_move(s, best, true);
    flip(s);
    return macs;
}

static void widen_products(searcher *s) {
    double all = 0, wide = 0;
    for (int i = 0; i < s->t->sites.count; i++) {
        all += s->t->sites.at[i]->macs;
        wide += s->t->sites.at[i]->is_wide * s->t->sites.at[i]->macs;
    }
    double cause = 0, more;
    while ((more = widen_main_cause(s, MOST_SHARE * all - wide - cause)) > 0) cause += more;
    double spare =
        QY_CLAMP(cause + OTHERS_SHARE * all, WIDE_SHARE * all, MOST_SHARE * all) - cause - wide;
    for (;;) {
        double best_ratio = 0;
        int best = -1;
        set_price(s);
        for (int i = 0; i < count_moves(s); i++) {
            const double macs = make_move(s, i, true);
            const double ratio = macs > 0 && macs <= spare ? gain_of_move(s) / macs : 0;
            if (ratio > best_ratio) best_ratio = ratio, best = i;
        }
        if (best < 0) return;
        spare -= make_move(s, best, true);
        flip(s);
    }
}

// Narrowing one of several neighbours only adds requantizations, so all that touch are tried
// together.
static void narrow_clusters(searcher *s) {
    const int start = s->mark;
    for (int i = 0; i < s->t->sites.count; i++) {
        if (s->t->sites.at[i]->mark > start) continue;
        make_move(s, i, false);
        for (int k = 0; k < s->n_moved; k++)
            for (int n = 0; n < s->move[k]->links.count; n++)
                include_ends(s, s->move[k]->links.at[n], false);
        if (gain_of_move(s) >= 0) flip(s);
    }
}

static bool narrow_singly(searcher *s) {
    bool changed = false;
    for (int i = 0; i < count_moves(s); i++) {
        make_move(s, i, false);
        if (!(gain_of_move(s) > 0)) continue;
        flip(s);
        changed = true;
    }
    return changed;
}

static void place_smoothers(const searcher *s, const qy_link *link) {
    bool smooths;
    link_cost(link, s->price, &smooths);
    if (smooths && !is_wide(&link->maker)) link->maker.site->smooth |= QY_OUTPUT_SIDE;
    for (int i = 0; smooths && i < link->readers.count; i++)
        if (!is_wide(&link->readers.at[i])) link->readers.at[i].site->smooth |= QY_INPUT_SIDE;
}

qy_status qy_trade_off(qy_tradeoff *t, qy_arena *scratch, qy_error *err) {
    searcher s = {t};
    QY_NEW(s.move, scratch, t->sites.count, err);
    widen_products(&s);
    narrow_clusters(&s);
    for (int sweep = 0; sweep < MOST_SWEEPS && narrow_singly(&s); sweep++) continue;
    for (int i = 0; i < t->links.count; i++) place_smoothers(&s, t->links.at[i]);
    return QY_OK;
}
