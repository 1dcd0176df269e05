// Decodes pictures through libjpeg and libpng, both of which report errors by a long jump.
#include "data/picture.h"

#include <png.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jerror.h>
#include <jpeglib.h>

#include "base/file.h"

enum {
    RGBA = 4,
    DENSEST = 8 * 1032, // pixels to a byte of file: a bit each, under deflate's best ratio
};

static qy_status damaged(const char *cause, qy_error *err) {
    return qy_fail(err, QY_INVALID_DATA, "is cut short or damaged (%s); replace or remove it",
                   cause);
}

// The picture has its depths.
static qy_status make_pixels(uint32_t height, uint32_t width, size_t file_size, qy_arena *arena,
                             qy_picture *out, qy_error *err) {
    if ((uint64_t)height * width > QY_MAX_PIXELS)
        return qy_fail(err, QY_OVER_LIMIT, "has more than %d pixels", QY_MAX_PIXELS);
    if ((uint64_t)height * width / DENSEST > file_size)
        return damaged("too few bytes for its pixels", err);
    *out = (qy_picture){(int)height, (int)width, RGBA, NULL, out->depth, out->file_depth};
    QY_NEW(out->pixels, arena, (size_t)height * width * RGBA * out->depth, err);
    return QY_OK;
}

static uint8_t *row_of(const qy_picture *picture, size_t y) {
    return picture->pixels + y * picture->width * RGBA * picture->depth;
}

typedef struct {
    struct jpeg_decompress_struct decoder; // first, so that callbacks can find the rest
    struct jpeg_error_mgr errors;
    jmp_buf escape;
} jpeg_reader;

static void on_jpeg_error(j_common_ptr decoder) { longjmp(((jpeg_reader *)decoder)->escape, 1); }

// libjpeg only warns of data that ends early, and paints the rest grey.
static void on_jpeg_message(j_common_ptr decoder, int level) {
    const int code = decoder->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER)) on_jpeg_error(decoder);
}

static void end_jpeg(void *decoder) { jpeg_destroy_decompress(decoder); }

// Inks are stored inverted, as Photoshop writes them.
static void inks_to_colours(const qy_picture *picture) {
    for (uint8_t *p = picture->pixels; p < row_of(picture, picture->height); p += RGBA) {
        for (int c = 0; c < 3; c++) p[c] = (uint8_t)((p[c] * p[3] + 127) / 255);
        p[3] = 255;
    }
}

static qy_status decode_jpeg(jpeg_reader *r, qy_bytes bytes, qy_arena *arena, qy_picture *out,
                             qy_error *err) {
    j_decompress_ptr decoder = &r->decoder;
    jpeg_create_decompress(decoder);
    QY_TRY(qy_arena_defer(arena, end_jpeg, decoder, err));
    jpeg_mem_src(decoder, bytes.data, bytes.size);
    jpeg_read_header(decoder, TRUE);
    const bool inks = decoder->num_components == 4;
    decoder->out_color_space = inks ? JCS_CMYK : JCS_EXT_RGBA;
    QY_TRY(make_pixels(decoder->image_height, decoder->image_width, bytes.size, arena, out, err));
    jpeg_start_decompress(decoder);
    while (decoder->output_scanline < decoder->output_height)
        jpeg_read_scanlines(decoder, &(JSAMPROW){row_of(out, decoder->output_scanline)}, 1);
    if (inks) inks_to_colours(out);
    return QY_OK;
}

static qy_status read_jpeg(jpeg_reader *r, qy_bytes bytes, qy_arena *arena, qy_picture *out,
                           qy_error *err) {
    r->decoder.err = jpeg_std_error(&r->errors);
    r->errors.error_exit = on_jpeg_error;
    r->errors.emit_message = on_jpeg_message;
    if (setjmp(r->escape) == 0) return decode_jpeg(r, bytes, arena, out, err);
    char cause[JMSG_LENGTH_MAX];
    r->errors.format_message((j_common_ptr)&r->decoder, cause);
    return damaged(cause, err);
}

typedef struct {
    png_structp decoder;
    png_infop about;
    qy_bytes unread;
    bool keeps_depth;
} png_reader;

static void on_png_error(png_structp decoder, const char *cause) {
    damaged(cause, png_get_error_ptr(decoder));
    png_longjmp(decoder, 1);
}

static void on_png_warning(png_structp decoder, const char *message) {
    (void)decoder;
    (void)message;
}

static void feed_png(png_structp decoder, uint8_t *into, size_t size) {
    qy_bytes *unread = png_get_io_ptr(decoder);
    if (size > unread->size) png_error(decoder, "early end");
    memcpy(into, unread->data, size);
    *unread = (qy_bytes){unread->data + size, unread->size - size};
}

static void end_png(void *reader) {
    png_reader *r = reader;
    png_destroy_read_struct(&r->decoder, &r->about, NULL);
}

// libpng's simplified interface would apply gamma, which training pipelines do not.
static qy_status decode_png(png_reader *r, qy_arena *arena, qy_picture *out, qy_error *err) {
    png_structp decoder = r->decoder;
    png_set_read_fn(decoder, &r->unread, feed_png);
    png_read_info(decoder, r->about);
    png_set_expand(decoder);
    out->file_depth = png_get_bit_depth(decoder, r->about) == 16 ? 2 : 1;
    out->depth = r->keeps_depth ? out->file_depth : 1;
    if (out->depth == 1)
        png_set_scale_16(decoder);
    else
        png_set_swap(decoder); // from the file's big-endian order
    png_set_gray_to_rgb(decoder);
    png_set_add_alpha(decoder, out->depth == 1 ? UINT8_MAX : UINT16_MAX, PNG_FILLER_AFTER);
    const int passes = png_set_interlace_handling(decoder);
    QY_TRY(make_pixels(png_get_image_height(decoder, r->about),
                       png_get_image_width(decoder, r->about), r->unread.size, arena, out, err));
    png_read_update_info(decoder, r->about);
    for (int pass = 0; pass < passes; pass++)
        for (int y = 0; y < out->height; y++) png_read_row(decoder, row_of(out, y), NULL);
    return QY_OK;
}

static qy_status read_png(png_reader *r, qy_bytes bytes, qy_arena *arena, qy_picture *out,
                          qy_error *err) {
    r->unread = bytes;
    r->decoder = png_create_read_struct(PNG_LIBPNG_VER_STRING, err, on_png_error, on_png_warning);
    r->about = png_create_info_struct(r->decoder);
    QY_TRY(qy_arena_defer(arena, end_png, r, err));
    if (!r->about) return qy_no_memory(err);
    if (setjmp(png_jmpbuf(r->decoder)) == 0) return decode_png(r, arena, out, err);
    return QY_INVALID_DATA;
}

// Goes by the bytes, since pictures from the web often carry the wrong extension.
static qy_status decode(qy_bytes bytes, bool keep_depth, qy_arena *arena, qy_picture *out,
                        qy_error *err) {
    *out = (qy_picture){.depth = 1, .file_depth = 1};
    if (bytes.size >= 2 && memcmp(bytes.data, "\xFF\xD8", 2) == 0) {
        jpeg_reader *reader;
        QY_NEW(reader, arena, 1, err);
        return read_jpeg(reader, bytes, arena, out, err);
    }
    if (bytes.size >= 4 && memcmp(bytes.data, "\x89PNG", 4) == 0) {
        png_reader *reader;
        QY_NEW(reader, arena, 1, err);
        reader->keeps_depth = keep_depth;
        return read_png(reader, bytes, arena, out, err);
    }
    return qy_fail(err, QY_INVALID_DATA, "is neither JPEG nor PNG; convert or remove it");
}

// ITU-R 601 luma, in 16-bit fixed point.
static inline uint32_t grey(const uint8_t *pixels, size_t at, int depth) {
    return (qy_level(pixels, at, depth) * 19595 + qy_level(pixels, at + 1, depth) * 38470 +
            qy_level(pixels, at + 2, depth) * 7471 + 0x8000) >>
           16;
}

static inline void keep_channels(uint8_t *pixels, size_t count, int channels, int depth) {
    for (size_t i = 0; channels == 1 && i < count; i++)
        qy_set_level(pixels, i, depth, grey(pixels, i * RGBA, depth));
    for (size_t i = 0; channels == 3 && i < count; i++)
        memmove(pixels + i * 3 * depth, pixels + i * RGBA * depth, 3 * (size_t)depth);
}

qy_status qy_picture_load(const char *path, int channels, bool keep_depth, qy_arena *arena,
                          qy_picture *out, qy_error *err) {
    qy_bytes bytes;
    QY_TRY(qy_file_map(path, arena, &bytes, err));
    QY_TRY(decode(bytes, keep_depth, arena, out, err));
    const size_t count = (size_t)out->height * out->width;
    if (out->depth == 1) // a constant depth gives each its own loops
        keep_channels(out->pixels, count, channels, 1);
    else
        keep_channels(out->pixels, count, channels, 2);
    out->channels = channels;
    return QY_OK;
}
