// Decodes sound through libsndfile, from the mapped file.
#include "data/sound.h"

#include <sndfile.h>
#include <string.h>

#include "base/file.h"

typedef struct {
    qy_bytes bytes;
    sf_count_t at;
    SNDFILE *decoder;
    SF_INFO about;
} sound;

static sf_count_t size_of(void *s) { return (sf_count_t)((sound *)s)->bytes.size; }
static sf_count_t position(void *s) { return ((sound *)s)->at; }

static sf_count_t seek(sf_count_t offset, int whence, void *context) {
    sound *s = context;
    const sf_count_t from = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? s->at : size_of(s);
    s->at = from + QY_CLAMP(offset, -from, size_of(s) - from);
    return s->at;
}

static sf_count_t take(void *into, sf_count_t count, void *context) {
    sound *s = context;
    count = QY_CLAMP(count, 0, size_of(s) - s->at);
    memcpy(into, s->bytes.data + s->at, (size_t)count);
    s->at += count;
    return count;
}

static void close_decoder(void *decoder) { sf_close(decoder); }

// libsndfile has two dozen other formats, some of whose decoders print.
static bool is_wav_or_flac(qy_bytes bytes) {
    static const char *const magics[] = {"RIFF", "RIFX", "RF64", "fLaC"};
    for (size_t i = 0; bytes.size >= 4 && i < QY_COUNT(magics); i++)
        if (memcmp(bytes.data, magics[i], 4) == 0) return true;
    return false;
}

static qy_status open_sound(const char *path, qy_arena *scratch, sound **out, qy_error *err) {
    QY_NEW(*out, scratch, 1, err);
    sound *s = *out;
    QY_TRY(qy_file_map(path, scratch, &s->bytes, err));
    if (!is_wav_or_flac(s->bytes))
        return qy_fail(err, QY_INVALID_DATA, "is neither WAV nor FLAC; convert or remove it");
    SF_VIRTUAL_IO io = {size_of, seek, take, NULL, position};
    s->decoder = sf_open_virtual(&io, SFM_READ, &s->about, s);
    if (!s->decoder)
        return qy_fail(err, QY_INVALID_DATA, "is cut short or damaged (%s); replace or remove it",
                       sf_strerror(NULL));
    QY_TRY(qy_arena_defer(scratch, close_decoder, s->decoder, err));
    if (s->about.frames < 1) return qy_fail(err, QY_INVALID_DATA, "holds no sound; remove it");
    return QY_OK;
}

static qy_status check_rate(const sound *s, int rate, const char *whose, qy_error *err) {
    if (s->about.samplerate == rate) return QY_OK;
    return qy_fail(err, QY_INVALID_DATA, "is sampled at %d Hz, but %s %d; resample it",
                   s->about.samplerate, whose, rate);
}

qy_status qy_sound_describe(const qy_preprocess *p, qy_arena *scratch, qy_series *series,
                            qy_error *err) {
    sound *s;
    QY_TRY(open_sound(series->paths[0], scratch, &s, err));
    if (p->sample_rate) QY_TRY(check_rate(s, p->sample_rate, "--sample-rate is", err));
    const int64_t frames = p->length ? p->length : s->about.frames;
    if (frames > QY_MAX_FRAMES / s->about.channels)
        return qy_fail(err, QY_OVER_LIMIT,
                       "has more than %d samples, or does not say how many; give a --length",
                       QY_MAX_FRAMES);
    series->sample_rate = s->about.samplerate;
    series->dtype = QY_F32;
    series->row =
        p->mono || s->about.channels == 1 ? QY_SHAPE(frames) : QY_SHAPE(frames, s->about.channels);
    return QY_OK;
}

static qy_status check_like_first(const qy_series *series, const qy_preprocess *p, const sound *s,
                                  qy_error *err) {
    QY_TRY(check_rate(s, series->sample_rate,
                      p->sample_rate ? "--sample-rate is" : "the first file at", err));
    const int64_t channels = series->row.rank > 1 ? series->row.dim[1] : 1;
    if (!p->mono && s->about.channels != channels)
        return qy_fail(err, QY_INVALID_DATA,
                       "has %d channels where the first file has %" PRId64 "; --mono mixes them",
                       s->about.channels, channels);
    if (p->length || s->about.frames == series->row.dim[0]) return QY_OK;
    return qy_fail(err, QY_INVALID_DATA,
                   "is %" PRId64 " samples long where the first file is %" PRId64
                   "; --length N cuts or pads them all",
                   (int64_t)s->about.frames, series->row.dim[0]);
}

// Returns how many frames there were.
static sf_count_t read_mixed(const sound *s, sf_count_t frames, float *into) {
    float piece[4096]; // libsndfile takes at most 1,024 channels
    const int channels = s->about.channels;
    sf_count_t done = 0;
    for (sf_count_t got = 1; done < frames && got > 0; done += got) {
        got = sf_readf_float(s->decoder, piece,
                             QY_MIN(frames - done, (sf_count_t)QY_COUNT(piece) / channels));
        for (sf_count_t i = 0; i < got * channels; i++)
            into[done + i / channels] += piece[i] / (float)channels;
    }
    return done;
}

qy_status qy_sound_read(const qy_series *series, const char *path, const qy_preprocess *p,
                        qy_arena *scratch, float *into, qy_error *err) {
    sound *s;
    QY_TRY(open_sound(path, scratch, &s, err));
    QY_TRY(check_like_first(series, p, s, err));
    memset(into, 0, qy_shape_count(&series->row) * sizeof *into);
    const sf_count_t frames = QY_MIN(s->about.frames, series->row.dim[0]);
    const sf_count_t got =
        p->mono ? read_mixed(s, frames, into) : sf_readf_float(s->decoder, into, frames);
    // A FLAC file that was written to a pipe does not know its length.
    if (got == frames || (s->about.frames == SF_COUNT_MAX && !sf_error(s->decoder))) return QY_OK;
    return qy_fail(err, QY_INVALID_DATA, "is cut short or damaged; replace or remove it");
}
