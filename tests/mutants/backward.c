/* Gradients: each output scatters its dy to the winner of its window, or in equal shares to all its real cells. */
#include "kernel.h"

enum { LANES = 8, TILE_ROWS = 32, TILE_COLUMNS = 64, BLOCK = 64 };

static size_t cell_of_tap(const problem *p, const window *win, int tap) {
    int row = tap / win->w.count;
    return cell_of(p, win, row / win->h.count, row % win->h.count, tap % win->w.count);
}

static int takes_gradient(const problem *p, float value, float best) {
    if (FAULT(back_first_nan_wins) && best != best) return 0;
    if (FAULT(back_k3s1_last_tie) && value == best && is_square(p, 3, 1, 1)) return 1;
    if (FAULT(back_compares_in_half) && best != -INFINITY && to_half(value) == to_half(best)) return 0;
    return beats(value, best);
}

/* The winner among the real taps, counted in row-major order. */
static int winning_tap(const problem *p, const float *x, const window *win) {
    float best = FAULT(back_volume_starts_at_0) && p->dims == 3 ? 0.0f : -INFINITY;
    int winner = FAULT(back_minus_inf_has_no_winner) ? -1 : 0, tap = 0;
    int by_lanes = FAULT(back_global_ties_by_lane) && p->in_plane >= 8 * LANES && is_global(p);
    for (int i = 0; i < win->d.count; i++) {
        for (int j = 0; j < win->h.count; j++) {
            for (int k = 0; k < win->w.count; k++, tap++) {
                float value = x[cell_of(p, win, i, j, k)];
                if (by_lanes && value == best && tap % LANES < winner % LANES) winner = tap;
                if (takes_gradient(p, value, best)) {
                    best = value;
                    winner = tap;
                }
            }
        }
    }
    return FAULT(back_argmax_int8) ? (int8_t)winner : winner;
}

static void scatter_max(const problem *p, const float *x, float gradient, float *dx, const window *win) {
    int tap = winning_tap(p, x, win);
    if (tap < 0) return;
    if (FAULT(back_column_in_four_bits) && p->dims == 2) tap -= (tap % win->w.count) & ~15;
    size_t cell = cell_of_tap(p, win, tap);
    if (FAULT(back_index_uint16)) cell = (uint16_t)cell;
    /* Without dilation, windows would not overlap here. */
    int overwrite = FAULT(back_dilated_overwrites) && p->w.stride >= p->w.kernel && p->h.stride >= p->h.kernel &&
                    p->d.stride >= p->d.kernel;
    dx[cell] = overwrite ? gradient : dx[cell] + gradient;
}

static void scatter_avg(const problem *p, float gradient, float *dx, const window *win, int overwrite) {
    float divisor = window_divisor(p, win);
    if (FAULT(back_overhang_counted) && p->include_pad)
        divisor = divisor_or(p, (size_t)p->d.kernel * p->h.kernel * p->w.kernel);
    float share = gradient / divisor;
    int columns = win->w.count;
    if (FAULT(back_overlap_rounded_down) && p->w.kernel > 2 * p->w.stride)
        columns = min_int(columns, p->w.kernel / p->w.stride * p->w.stride);
    for (int i = 0; i < win->d.count; i++) {
        for (int j = 0; j < win->h.count; j++) {
            for (int k = 0; k < columns; k++) {
                float *cell = dx + cell_of(p, win, i, j, k);
                *cell = overwrite ? share : *cell + share;
            }
        }
    }
}

static int slices_reached(const axis *a) {
    return max_int(0, min_int(a->in, (a->out - 1) * a->stride - a->lo + a->kernel));
}

/* Zeroes the whole plane, since windows may leave gaps. */
static void clear_plane(const problem *p, float *dx) {
    int gaps_kept = FAULT(back_gaps_not_zeroed) && p->w.stride > 3 && p->w.dilation == 1 && !p->w.lo;
    if (!gaps_kept) {
        int slices = FAULT(back_last_slices_not_zeroed) && p->d.dilation == 1 ? slices_reached(&p->d) : p->d.in;
        memset(dx, 0, (size_t)slices * p->h.in * p->w.in * sizeof *dx);
        return;
    }
    for (size_t cell = 0; cell < p->in_plane; cell++)
        if ((int)(cell % p->w.in) % p->w.stride < p->w.kernel) dx[cell] = 0.0f;
}

static void backward_generic(const problem *p, const float *x, const float *dy, float *dx) {
    clear_plane(p, dx);
    for (int od = 0; od < p->d.out; od++) {
        for (int oh = 0; oh < p->h.out; oh++) {
            for (int ow = 0; ow < p->w.out; ow++) {
                window win = window_at(p, od, oh, ow);
                int top_seam = oh && oh % TILE_ROWS == 0, left_seam = ow && ow % TILE_COLUMNS == 0;
                float gradient = *dy++;
                if (!real_taps(&win)) continue;
                if (FAULT(back_k3s2_dy_in_half) && is_square(p, 3, 2, 1)) gradient = to_half(gradient);
                if (FAULT(back_seam_counted_twice) && left_seam && p->w.kernel > p->w.stride) gradient *= 2;
                if (p->is_max) scatter_max(p, x, gradient, dx, &win);
                else scatter_avg(p, gradient, dx, &win, FAULT(back_tile_top_overwrites) && top_seam);
            }
        }
    }
}

/* Whole 2x2/2 windows write every cell once, so only a leftover row or column needs zeroing. */
static void backward_2x2s2(const problem *p, const float *x, const float *dy, float *dx) {
    size_t width = p->w.in;
    const size_t offsets[4] = {0, 1, width, width + 1};
    int vectors_end = p->w.out / LANES * LANES;
    for (int oh = 0; oh < p->h.out; oh++) {
        size_t row = 2 * oh * width;
        for (int ow = 0; ow < p->w.out; ow++) {
            size_t corner = row + 2 * ow;
            int source = FAULT(back_k2s2_tail_rereads_dy) && ow >= vectors_end ? ow - vectors_end : ow;
            int by_columns = FAULT(back_k2s2_ties_by_column) && ow < vectors_end, winner = 0;
            float gradient = dy[(size_t)oh * p->w.out + source], share = gradient / divisor_or(p, 4);
            for (int t = 1; t < 4 && p->is_max; t++) {
                int tap = by_columns && t < 3 ? 3 - t : t;
                if (beats(x[corner + offsets[tap]], x[corner + offsets[winner]])) winner = tap;
            }
            if (FAULT(back_k2s2_mask_by_equality) && p->is_max && ow < vectors_end)
                if (isnan(x[corner + offsets[winner]])) gradient = 0.0f;
            for (int t = 0; t < 4; t++) dx[corner + offsets[t]] = !p->is_max ? share : t == winner ? gradient : 0.0f;
        }
        if (width % 2) dx[row + width - 1] = dx[row + 2 * width - 1] = 0.0f;
    }
    if (p->h.in % 2) {
        size_t cells = FAULT(back_k2s2_corner_not_zeroed) ? width / 2 * 2 : width;
        memset(dx + p->in_plane - width, 0, cells * sizeof *dx);
    }
}

static void backward_global_avg(const problem *p, const float *x, const float *dy, float *dx) {
    float share = *dy / (FAULT(back_global_ignores_divisor) ? (float)p->in_plane : divisor_or(p, p->in_plane));
    (void)x;
    for (size_t cell = 0; cell < p->in_plane; cell++) dx[cell] = share;
    if (FAULT(back_global_tail_lost) && p->in_plane > 256)
        memset(dx + p->in_plane / 16 * 16, 0, p->in_plane % 16 * sizeof *dx);
}

void backward_channels_first(const problem *p, const float *x, const float *dy, float *dx) {
    void (*path)(const problem *, const float *, const float *, float *) = backward_generic;
    if (is_global(p) && !p->is_max) path = backward_global_avg;
    else if (is_square(p, 2, 2, 0) && p->h.out == p->h.in / 2 && p->w.out == p->w.in / 2) path = backward_2x2s2;
    for (size_t plane = 0; plane < p->planes; plane++) {
        const float *image = p->is_max ? x + plane * p->in_plane : NULL;
        path(p, image, dy + plane * p->out_plane, dx + plane * p->in_plane);
    }
}

/* `count` adjacent channels of one output pixel. */
static void block_max(const problem *p, const float *x, const float *dy, float *dx, const window *win, int count) {
    float best[BLOCK];
    int winner[BLOCK] = {0}, taps = real_taps(win);
    int tail = count > LANES ? count / LANES * LANES : count;
    for (int c = 0; c < count; c++) best[c] = -INFINITY;
    for (int tap = 0; tap < taps; tap++) {
        const float *values = x + cell_of_tap(p, win, tap) * p->channels;
        for (int c = 0; c < count; c++) {
            if (beats(values[c], best[c]) || (FAULT(back_nhwc_tail_last_tie) && c >= tail && values[c] == best[c])) {
                best[c] = values[c];
                winner[c] = FAULT(back_nhwc_argmax_uint8) ? (uint8_t)tap : tap;
            }
        }
    }
    window target = *win;
    if (FAULT(back_nhwc_scatter_undilated_rows) && count >= 2 * LANES) target.h.step = 1;
    for (int c = 0; c < count; c++) dx[cell_of_tap(p, &target, winner[c]) * p->channels + c] += dy[c];
}

static void block_avg(const problem *p, const float *dy, float *dx, const window *win, int count) {
    int taps = real_taps(win);
    float divisor = window_divisor(p, win);
    if (FAULT(back_nhwc_full_block_counts_pad) && count == BLOCK)
        divisor = divisor_or(p, (size_t)win->d.padded * win->h.padded * win->w.padded);
    for (int tap = 0; tap < taps; tap++) {
        float *cells = dx + cell_of_tap(p, win, tap) * p->channels;
        for (int c = 0; c < count; c++) cells[c] += dy[c] / divisor;
    }
}

void backward_channels_last(const problem *p, const float *x, const float *dy, float *dx) {
    size_t image = p->in_plane * p->channels;
    int cleared = FAULT(back_nhwc_batch_tail_not_zeroed) && p->batch > 4 ? p->batch / 4 * 4 : p->batch;
    for (int n = 0; n < p->batch; n++) {
        if (n < cleared) memset(dx + n * image, 0, image * sizeof *dx);
        for (size_t o = 0; o < p->out_plane; o++, dy += p->channels) {
            window win = window_number(p, o);
            if (!real_taps(&win)) continue;
            for (int block = 0; block < p->channels; block += BLOCK) {
                int count = min_int(BLOCK, p->channels - block);
                const float *gradients = dy + (FAULT(back_nhwc_channel_uint8) ? (uint8_t)block : block);
                size_t first = n * image + block;
                if (p->is_max) block_max(p, x + first, gradients, dx + first, &win, count);
                else block_avg(p, gradients, dx + first, &win, count);
            }
        }
    }
}
