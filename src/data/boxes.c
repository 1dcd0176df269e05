// Opens boxes, and moves them as their pictures are resized, cropped or letterboxed.
#include <math.h>
#include <sys/stat.h>

#include "data/box_files.h"
#include "data/feed.h"
#include "data/picture.h"

qy_status qy_boxes_open(const char *path, const qy_feed *feed, int64_t n_classes, qy_arena *arena,
                        qy_boxes **out, qy_error *err) {
    QY_NEW(*out, arena, 1, err);
    **out = (qy_boxes){path,      qy_feed_data(feed),     qy_feed_leader(feed)->series,
                       n_classes, qy_feed_warnings(feed), arena};
    QY_NEW((*out)->rows, arena, qy_feed_rows(feed), err);
    struct stat about;
    const bool is_folder = stat(path, &about) == 0 && S_ISDIR(about.st_mode);
    qy_arena scratch = qy_arena_make(arena->allocator);
    const qy_status status = (is_folder ? qy_read_yolo : qy_read_coco)(*out, &scratch, err);
    qy_arena_destroy(&scratch);
    return qy_error_at(err, status, "%s", path);
}

static qy_status find_frame(const qy_boxes *boxes, int64_t row, const int64_t size[2],
                            qy_frame frame[2], qy_error *err) {
    for (int axis = 0; axis < 2; axis++)
        frame[axis] = (qy_frame){size[axis], size[axis], 0, size[axis]};
    if (boxes->samples->kind != QY_PICTURE_FILES) return QY_OK;
    const char *path = boxes->samples->paths[row];
    qy_arena scratch = qy_arena_make(boxes->arena->allocator);
    qy_picture picture;
    const qy_status status = qy_picture_load(path, 4, false, &scratch, &picture, err);
    for (int axis = 0; status == QY_OK && axis < 2; axis++)
        frame[axis] = qy_picture_frame(&picture, &boxes->data->preprocess, size, axis);
    qy_arena_destroy(&scratch);
    return qy_error_at(err, status, "%s", path);
}

static void move_edges(float *low, float *high, qy_frame frame, bool in_pixels, int64_t size) {
    const double gain = (double)frame.to / (in_pixels ? (double)frame.from : 1);
    *low = (float)(*low * gain + (double)frame.shift);
    *high = (float)(*high * gain + (double)frame.shift);
    if (frame.to <= size) return;
    *low = QY_CLAMP(*low, 0, (float)size);
    *high = QY_CLAMP(*high, 0, (float)size);
}

qy_status qy_boxes_of_row(qy_boxes *boxes, int64_t row, const int64_t size[2], qy_box_list *out,
                          qy_error *err) {
    qy_row_boxes *own = &boxes->rows[row];
    if (!own->is_framed && own->list.count > 0) {
        qy_frame frame[2];
        QY_TRY(find_frame(boxes, row, size, frame, err));
        const bool is_cropped = frame[0].to > size[0] || frame[1].to > size[1];
        int kept = 0;
        for (int i = 0; i < own->list.count; i++) {
            qy_box box = own->list.at[i];
            move_edges(&box.top, &box.bottom, frame[0], own->in_pixels, size[0]);
            move_edges(&box.left, &box.right, frame[1], own->in_pixels, size[1]);
            if (!is_cropped || (box.left < box.right && box.top < box.bottom))
                own->list.at[kept++] = box;
        }
        own->list.count = kept;
        own->is_framed = true;
    }
    *out = own->list;
    return QY_OK;
}
