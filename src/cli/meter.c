// Times each phase from its first report, which after a resumed checkpoint is not step 0.
#include "meter.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#define BAR_EVERY 0.1  // seconds
#define LINE_EVERY 1.5 // in a log
#define WIDEST_BAR 30

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

meter meter_make(void) {
    const char *terminal = getenv("TERM");
    const bool dumb = terminal && strcmp(terminal, "dumb") == 0;
    const bool on_terminal = isatty(STDERR_FILENO) && !dumb;
    return (meter){.on_terminal = on_terminal,
                   .next_showing = now() + (on_terminal ? BAR_EVERY : LINE_EVERY)};
}

void meter_clear(meter *m) {
    if (m->drawn) fputs("\r\033[K", stderr);
    m->drawn = false;
}

// "412/938  loss 0.2214  lr 3.1e-04  57/s  0:09 left"
static void describe(const qy_progress_info *p, double per_second, FILE *out) {
    fprintf(out, "%lld/%lld", (long long)p->done, (long long)p->total);
    if (!isnan(p->loss)) fprintf(out, "  loss %#.4g", p->loss);
    if (!isnan(p->learning_rate)) fprintf(out, "  lr %.1e", p->learning_rate);
    if (!(per_second > 0)) return;
    fprintf(out, "  %.*f/s", per_second < 10 ? 1 : 0, per_second);
    const long left = lround(fmin((double)(p->total - p->done) / per_second, 1e9));
    if (left >= 3600)
        fprintf(out, "  %ld:%02ld:%02ld left", left / 3600, left / 60 % 60, left % 60);
    else if (left > 0)
        fprintf(out, "  %ld:%02ld left", left / 60, left % 60);
}

// A line that wrapped could not be drawn over, so the bar yields to the words, and they to the
// edge.
static void draw(const qy_progress_info *p, const char *words) {
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    const int columns = window.ws_col > 0 ? window.ws_col : 80;
    const int room = columns - (int)(strlen(p->phase) + strlen(words)) - 5;
    const int width = room >= WIDEST_BAR ? WIDEST_BAR : room / 5 * 5;
    char bar[WIDEST_BAR + 4] = "", line[512];
    if (width > 0) {
        const double filled = p->total > 0 ? width * (double)p->done / (double)p->total : 0;
        snprintf(bar, sizeof bar, "[%*s] ", width, "");
        memset(bar + 1, '#', (size_t)fmax(0, fmin(filled, width)));
    }
    snprintf(line, sizeof line, "%s %s%s", p->phase, bar, words);
    fprintf(stderr, "\r%.*s\033[K", columns - 1, line);
}

void meter_update(meter *m, const qy_progress_info *progress) {
    const double time = now();
    if (strcmp(m->phase, progress->phase) != 0 || progress->done < m->last) {
        snprintf(m->phase, sizeof m->phase, "%s", progress->phase);
        m->first = progress->done;
        m->started = time;
    }
    m->last = progress->done;
    if (time < m->next_showing) return;
    m->next_showing = time + (m->on_terminal ? BAR_EVERY : LINE_EVERY);

    char words[160] = "";
    FILE *text = fmemopen(words, sizeof words - 1, "w");
    if (!text) return;
    describe(progress, (double)(progress->done - m->first) / (time - m->started), text);
    fclose(text);
    if (m->on_terminal)
        draw(progress, words);
    else
        fprintf(stderr, "%s %s\n", progress->phase, words);
    m->drawn = m->on_terminal;
}
