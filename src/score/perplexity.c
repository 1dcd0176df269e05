// A language model's perplexity: e to the mean of -log p(next token), over every token that has a
// predecessor. The tokens are the model's own input. One sample's logits are held at a time.
#include <math.h>
#include <string.h>

#include "score/score.h"

typedef struct {
    qy_token_inputs in;
    int output;
    int64_t length, vocabulary;
    bool holds_probabilities;
    float *last[2]; // in a stream: the logits that predict the next sample's first token
    bool has_last;
    double loss[2], divergence;
    int64_t count;
} token_tally;

static bool is_about(const qy_port *port, const char *word) {
    return strstr(port->name, word) != NULL;
}

// The first integer input with a token for each row of logits, unless its name says otherwise.
qy_token_inputs qy_find_tokens(const qy_graph *model, size_t n_tokens) {
    qy_token_inputs found = {-1, -1};
    for (int i = model->inputs.count - 1; i >= 0; i--) {
        const qy_port *port = &model->inputs.at[i];
        if (qy_is_float(port->value->dtype) || qy_value_count(port->value) != n_tokens) continue;
        if (is_about(port, "mask"))
            found.mask = i;
        else if (!is_about(port, "pos") && !is_about(port, "type") && !is_about(port, "segment"))
            found.ids = i;
    }
    return found;
}

static qy_status open_tokens(qy_tally *t, qy_error *err) {
    token_tally *k;
    QY_NEW(k, t->arena, 1, err);
    t->state = k;
    k->in.ids = -1;
    for (int i = 0; i < t->model->outputs.count && k->in.ids < 0; i++) {
        const qy_value *logits = t->model->outputs.at[i].value;
        const int last = logits->shape.rank - 1;
        if (qy_feeds_back(t->feedback, t->n_feedback, i) || !qy_is_float(logits->dtype) || last < 1)
            continue;
        k->output = i;
        k->vocabulary = logits->shape.dim[last];
        k->holds_probabilities = qy_is_probability(logits);
        k->in = qy_find_tokens(t->model, qy_shape_span(&logits->shape, 0, last));
    }
    if (k->in.ids < 0 || k->vocabulary < 2)
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "needs an integer input of tokens, and an output with logits for each of "
                       "them; export the model with the logits of every position");
    const qy_shape *ids = &t->model->inputs.at[k->in.ids].value->shape;
    k->length = ids->rank ? ids->dim[ids->rank - 1] : 1;
    const bool is_stream = t->n_feedback > 0 && qy_shape_count(ids) == (size_t)k->length;
    for (int side = 0; is_stream && side < t->n_sides; side++)
        QY_NEW(k->last[side], t->arena, k->vocabulary, err);
    if (k->length > 1 || (is_stream && k->length == 1)) return QY_OK;
    return qy_fail(err, QY_INVALID_ARGUMENT,
                   "input '%s' takes one token, so there is no next one; give longer sequences, or "
                   "feed the cache back with --state",
                   t->model->inputs.at[k->in.ids].name);
}

// A probability that was rounded to 0 counts as 1e-30, so that the figures stay numbers.
static double logit(const token_tally *k, float x) {
    return k->holds_probabilities ? logf(fmaxf(x, 1e-30f)) : x;
}

// The logarithm of the softmax's divisor.
static double log_total(const token_tally *k, const float *scores) {
    float top = scores[0];
    for (int64_t i = 1; i < k->vocabulary; i++) top = scores[i] > top ? scores[i] : top;
    const double shift = logit(k, top);
    double sum = 0;
    for (int64_t i = 0; i < k->vocabulary; i++) sum += expf((float)(logit(k, scores[i]) - shift));
    return shift + log(sum);
}

static qy_status predict(const qy_tally *t, const float *const *scores, int64_t token,
                         qy_error *err) {
    token_tally *k = t->state;
    if (token < 0 || token >= k->vocabulary)
        return qy_fail(err, QY_INVALID_DATA,
                       "has token %" PRId64 ", but output '%s' scores only %" PRId64, token,
                       t->model->outputs.at[k->output].name, k->vocabulary);
    const bool compares = scores[QY_FLOAT] != NULL;
    double total[2] = {0};
    for (int side = 0; side < (compares ? 2 : 1); side++) {
        total[side] = log_total(k, scores[side]);
        k->loss[side] += total[side] - logit(k, scores[side][token]);
    }
    for (int64_t i = 0; compares && i < k->vocabulary; i++) {
        const double log_p = logit(k, scores[QY_FLOAT][i]) - total[QY_FLOAT];
        const double log_q = logit(k, scores[QY_OURS][i]) - total[QY_OURS];
        if (isfinite(log_p)) k->divergence += expf((float)log_p) * (log_p - log_q);
    }
    k->count++;
    return QY_OK;
}

static qy_status add_tokens(qy_tally *t, const qy_sample *sample, qy_error *err) {
    token_tally *k = t->state;
    const qy_value *input = t->model->inputs.at[k->in.ids].value;
    const int64_t *ids = sample->inputs[k->in.ids];
    const int64_t *mask = k->in.mask >= 0 ? sample->inputs[k->in.mask] : NULL;
    const int64_t count = qy_tally_rows(t, input, sample) * (int64_t)qy_tally_row_size(t, input);
    const float *scores[2] = {k->last[QY_OURS], k->last[QY_FLOAT]};
    bool predicts = k->has_last;
    for (int64_t at = 0; at < count; at++) {
        const bool counts = !mask || mask[at];
        if (predicts && counts && scores[QY_OURS])
            QY_TRY_AT(predict(t, scores, ids[at], err), err, "sample %" PRId64, sample->index);
        predicts = counts && (k->last[QY_OURS] || (at + 1) % k->length != 0);
        for (int side = 0; side < QY_MIN(t->n_sides, 2); side++)
            scores[side] = sample->outputs[side][k->output] + at * k->vocabulary;
    }
    k->has_last = predicts;
    for (int side = 0; predicts && side < 2; side++)
        if (k->last[side])
            memmove(k->last[side], scores[side], (size_t)k->vocabulary * sizeof(float));
    return QY_OK;
}

static qy_status finish_tokens(qy_tally *t, qy_metric_score *out, qy_error *err) {
    const token_tally *k = t->state;
    if (k->count == 0)
        return qy_fail(err, QY_INVALID_DATA, "no sample has two tokens in a row that are unmasked");
    out->value = exp(k->loss[QY_OURS] / (double)k->count);
    if (t->n_sides == 1) return QY_OK;
    out->float_value = exp(k->loss[QY_FLOAT] / (double)k->count);
    out->drop = 100 * (out->value / out->float_value - 1);
    out->kl_divergence = fmax(k->divergence / (double)k->count, 0);
    return QY_OK;
}

const qy_metric_kind qy_perplexity = {
    "perplexity", "perplexity", "", "%", true, open_tokens, add_tokens, finish_tokens,
};
