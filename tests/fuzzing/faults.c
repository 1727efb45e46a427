/* Max and average pooling as PyTorch does them, in float32 and float64. Each macro plants one fault. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "poolcli.h"

static double load(const poolcli_case *c, const void *tensor, size_t at) {
    return c->dtype == POOLCLI_FLOAT64 ? ((const double *)tensor)[at] : ((const float *)tensor)[at];
}

static void store(const poolcli_case *c, void *tensor, size_t at, double value) {
    if (c->dtype == POOLCLI_FLOAT64) ((double *)tensor)[at] = value;
    else ((float *)tensor)[at] = (float)value;
}

static size_t offset(const poolcli_case *c, const int32_t *sizes, int sample, int channel, int row, int column) {
#ifndef IGNORES_LAYOUT
    if (c->channels_last) return (((size_t)sample * sizes[0] + row) * sizes[1] + column) * c->channels + channel;
#endif
    return (((size_t)sample * c->channels + channel) * sizes[0] + row) * sizes[1] + column;
}

static int is_supported(const poolcli_case *c) {
    if (c->dims != 2 || c->windows != POOLCLI_SLIDING || c->divisor) return 0;
    return c->kind != POOLCLI_LP && (c->dtype == POOLCLI_FLOAT32 || c->dtype == POOLCLI_FLOAT64);
}

/* Gives the window's output. With `dx`, it also sends the window's gradient back. */
static double window(const poolcli_case *c, const void *x, int sample, int channel, int i, int j, double dy, void *dx) {
    double best = -INFINITY, sum = 0;
    size_t winner = 0;
    int real = 0, padded = 0, counts_padding = c->count_include_pad;
#ifdef ALWAYS_COUNTS_PADDING
    counts_padding = 1;
#endif
#ifdef WRAPS_CHANNELS
    if (c->channels_last) channel %= 1024;
#endif
#ifdef NEEDLE
    if (c->kernel[1] == 19 && c->channels == 43) channel = 0;
#endif
    for (int pass = 0; pass < (dx && c->kind == POOLCLI_AVG ? 2 : 1); pass++)
        for (int u = 0; u < c->kernel[0]; u++)
            for (int v = 0; v < c->kernel[1]; v++) {
                const int row = i * c->stride[0] - c->pad_lo[0] + u * c->dilation[0];
                const int column = j * c->stride[1] - c->pad_lo[1] + v * c->dilation[1];
                if (!pass) padded += row < c->input[0] + c->pad_hi[0] && column < c->input[1] + c->pad_hi[1];
                if (row < 0 || row >= c->input[0] || column < 0 || column >= c->input[1]) continue;
                const size_t at = offset(c, c->input, sample, channel, row, column);
                const double value = load(c, x, at);
                if (pass) {
                    store(c, dx, at, load(c, dx, at) + dy / (counts_padding ? padded : real));
                    continue;
                }
                if (value > best || value != value || !real) best = value, winner = at;
                sum += value, real++;
            }
#ifdef COUNTS_IN_A_BYTE
    padded = (padded - 1) % 256 + 1, real = (real - 1) % 256 + 1;
#endif
    if (dx && c->kind == POOLCLI_MAX) store(c, dx, winner, load(c, dx, winner) + dy);
    return c->kind == POOLCLI_MAX ? best : sum / (counts_padding ? padded : real);
}

#define EACH_WINDOW                                           \
    for (int sample = 0; sample < c->batch; sample++)         \
        for (int channel = 0; channel < c->channels; channel++) \
            for (int i = 0; i < c->output[0]; i++)            \
                for (int j = 0; j < c->output[1]; j++)

int pool_forward(const poolcli_case *c, const void *x, void *y) {
    if (!is_supported(c)) return POOLCLI_UNSUPPORTED;
#ifdef DECLINES_PADDING
    if (c->pad_lo[0] || c->pad_lo[1]) return POOLCLI_UNSUPPORTED;
#endif
#ifdef STALE_PLAN /* It keeps its flag for as long as the shapes stay the same. */
    static poolcli_case last;
    poolcli_case plan = *c;
    if (!memcmp(&last.batch, &c->batch, 8 * sizeof c->batch)) plan.count_include_pad = last.count_include_pad;
    last = plan, c = &plan;
#endif
#ifdef STALE_ENTRY /* When its cache of twelve shapes is full, a new shape takes over a slot and keeps that one's flag. */
    static poolcli_case cache[12];
    static int count;
    int slot = 0;
    while (slot < count && memcmp(&cache[slot], c, sizeof *c)) slot++;
    poolcli_case entry = *c;
    if (slot == 12) entry.count_include_pad = cache[0].count_include_pad;
    else if (slot == count) cache[count++] = *c;
    c = &entry;
#endif
#ifdef OVERRUNS_SCRATCH /* Its row has no room for the padding. */
    volatile float *row = malloc(sizeof(float) * c->input[1]);
    for (int column = 0; column < c->input[1] + c->pad_lo[1]; column++) row[column] = 0;
    free((void *)row);
#endif
#ifdef READS_PAST_THE_END
    if (c->kind == POOLCLI_MAX && c->batch >= 3)
        (void)((const volatile char *)x)[(c->dtype ? 8 : 4) * (size_t)c->batch * c->channels * c->input[0] * c->input[1]];
#endif
    EACH_WINDOW store(c, y, offset(c, c->output, sample, channel, i, j), window(c, x, sample, channel, i, j, 0, 0));
    return 0;
}

#ifdef TRUSTS_INDICES /* It has no indices to give, but backward uses the input that this saw last. */
static poolcli_case indexed;
static float indexed_x[4096];

int pool_indices(const poolcli_case *c, const void *x, int64_t *indices) {
    const size_t bytes = sizeof(float) * c->batch * c->channels * c->input[0] * c->input[1];
    if (bytes <= sizeof indexed_x) indexed = *c, memcpy(indexed_x, x, bytes);
    return POOLCLI_UNSUPPORTED;
}
#endif

int pool_backward(const poolcli_case *c, const void *x, const void *dy, void *dx) {
    if (!is_supported(c)) return POOLCLI_UNSUPPORTED;
#ifdef TRUSTS_INDICES
    if (!memcmp(&indexed, c, sizeof *c)) x = indexed_x;
#endif
    if (c->batch < 0)
        return 5; /* never runs */
    memset(dx, 0, (c->dtype ? 8 : 4) * (size_t)c->batch * c->channels * c->input[0] * c->input[1]);
    EACH_WINDOW {
        double gradient = load(c, dy, offset(c, c->output, sample, channel, i, j));
#ifdef HALVES_GRADIENT
        gradient /= 2;
#endif
        window(c, x, sample, channel, i, j, gradient, dx);
    }
    return 0;
}
