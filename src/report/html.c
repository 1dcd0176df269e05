// A report as one self-contained page: the files of page/, with the report's JSON between them.
// The script builds all that is seen, and puts names only into text nodes.
#include "report/report.h"

static const unsigned char markup[] = {
#include "report/page.html.inc"
};
static const unsigned char style[] = {
#include "report/page.css.inc"
};
// In the order in which they run.
static const unsigned char *const scripts[] = {
    (const unsigned char[]){
#include "report/draw.js.inc"
    },
    (const unsigned char[]){
#include "report/error.js.inc"
    },
    (const unsigned char[]){
#include "report/graph.js.inc"
    },
    (const unsigned char[]){
#include "report/origin.js.inc"
    },
    (const unsigned char[]){
#include "report/page.js.inc"
    },
};

qy_status qy_render_html(const qy_report *report, qy_buffer *out, qy_error *err) {
    qy_buffer_printf(out, "%s<style>\n%s</style>\n", markup, style);
    qy_buffer_printf(out, "<script type=\"application/json\" id=\"data\">\n");
    QY_TRY(qy_render_json(report, true, out, err));
    qy_buffer_printf(out, "</script>\n<script>\n");
    for (size_t i = 0; i < QY_COUNT(scripts); i++) qy_buffer_printf(out, "%s", scripts[i]);
    qy_buffer_printf(out, "</script>\n");
    return qy_buffer_status(out, err);
}
