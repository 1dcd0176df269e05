// A report as one self-contained page: the files of page/, with the report's JSON between them.
// The script builds all that is seen, and puts names only into text nodes.
#include "report/report.h"

static const unsigned char markup[] = {
#include "report/page.html.inc"
};
static const unsigned char style[] = {
#include "report/page.css.inc"
};
static const unsigned char draw_script[] = {
#include "report/draw.js.inc"
};
static const unsigned char error_script[] = {
#include "report/error.js.inc"
};
static const unsigned char graph_script[] = {
#include "report/graph.js.inc"
};
static const unsigned char page_script[] = {
#include "report/page.js.inc"
};

qy_status qy_render_html(const qy_report *report, qy_buffer *out, qy_error *err) {
    qy_buffer_printf(out, "%s<style>\n%s</style>\n", markup, style);
    qy_buffer_printf(out, "<script type=\"application/json\" id=\"data\">\n");
    QY_TRY(qy_render_json(report, true, out, err));
    qy_buffer_printf(out, "</script>\n<script>\n%s%s%s%s</script>\n", draw_script, error_script,
                     graph_script, page_script);
    return qy_buffer_status(out, err);
}
