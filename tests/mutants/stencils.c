/* The small 2-D windows of common networks, channels first: vectors inside, scalar code at the borders. */
#include "kernel.h"

enum { LANES = 8, STRIP = 32, BAND = 64, SPP_TALLEST = 13, SPP_STRIP = 48 };

/* `count` outputs of row `oh` from column `ow` on; `x` is the first cell of the first window. */
typedef void vector_step(const problem *p, const float *x, float *y, int oh, int ow, int count);

static float border(const problem *p, const float *x, int oh, int ow) {
    window win = window_at(p, 0, oh, ow);
    int rows_cut = win.h.count < p->h.kernel, columns_cut = win.w.count < p->w.kernel;
    if (FAULT(k2s2_ceil_corner_unpooled) && p->h.kernel == 2 && rows_cut && columns_cut) return identity(p);
    if (FAULT(k3s2_overhang_counted) && p->h.kernel == 3 && p->h.stride == 2) win.h.padded = win.w.padded = 3;
    float result = reduce_window(p, x, &win);
    if (FAULT(k3s2_odd_width_pads_zero) && p->is_max && is_square(p, 3, 2, 1) && p->w.in % 2 && ow && columns_cut)
        return larger(result, 0.0f);
    if (FAULT(k3s1_pad_masked_by_product) && !p->is_max && p->h.stride == 1 && p->w.in >= LANES && oh && !ow)
        result += 0.0f * x[(size_t)oh * p->w.in - 1];
    if (FAULT(k3s1_corner_divisor) && !p->is_max && !p->include_pad && !p->divisor && p->h.stride == 1)
        return rows_cut && columns_cut ? result * real_taps(&win) / 6 : result;
    return result;
}

static void run_stencil(const problem *p, const float *x, float *y, vector_step *step) {
    int top, bottom, left, right;
    interior(&p->h, &top, &bottom);
    interior(&p->w, &left, &right);
    size_t pitch = FAULT(k2s2_odd_width_pitch) && p->w.kernel == 2 && !p->ceil_mode ? p->w.in & ~1 : p->w.in;
    for (int oh = 0; oh < p->h.out; oh++, y += p->w.out) {
        int ow = 0;
        if (oh >= top && oh < bottom) {
            const float *row = x + (oh * p->h.stride - p->h.lo) * pitch;
            for (; ow < left; ow++) y[ow] = border(p, x, oh, ow);
            while (ow < right) {
                int count = min_int(LANES - ow % LANES, right - ow);
                step(p, row + (ow * p->w.stride - p->w.lo), y + ow, oh, ow, count);
                ow += count;
            }
        }
        for (; ow < p->w.out; ow++) y[ow] = border(p, x, oh, ow);
    }
}

static void step_2x2s2(const problem *p, const float *x, float *y, int oh, int ow, int count) {
    const float *below = x + p->w.in;
    int crossed = FAULT(k2s2_wide_lanes_crossed) && !p->is_max && p->w.out >= 12 * LANES && count == LANES;
    if (FAULT(k2s2_tail_mask_of_7) && ow && count == LANES - 1) y[--count] = 0.0f;
    if (FAULT(k2s2_row_counter_uint8) && oh > UINT8_MAX) below = x;
    for (int lane = 0; lane < count; lane++) {
        float taps[4] = {x[2 * lane], x[2 * lane + 1], below[2 * lane], below[2 * lane + 1]};
        float acc = identity(p);
        for (int t = 0; t < 4; t++) {
            if (FAULT(k2s2_vector_drops_nan) && p->is_max && count == LANES && taps[t] != taps[t]) continue;
            acc = fold(p, acc, taps[t]);
        }
        /* A horizontal add works within 128-bit halves, which swaps the middle pairs of lanes. */
        y[crossed && lane >= 2 && lane < 6 ? lane ^ 6 : lane] = finish(p, acc, divisor_or(p, 4));
    }
}

static void step_3x3s2(const problem *p, const float *x, float *y, int oh, int ow, int count) {
    int rows = 3;
    if (FAULT(k3s2_leftover_row_short)) {
        int top, bottom;
        interior(&p->h, &top, &bottom);
        if (oh == bottom - 1 && oh > top && (oh - top) % 6 == 0) rows = 2;
    }
    for (int lane = 0; lane < count; lane++) {
        /* The left column of a window is the right column of the one before. */
        int carry_lost = FAULT(k3s2_strip_carry_lost) && p->w.lo && !lane && ow % STRIP == 0;
        int in_half = FAULT(k3s2_compares_in_half) && p->is_max && p->channels % 8 == 0;
        float acc = identity(p);
        for (int j = 0; j < rows; j++) {
            for (int k = carry_lost; k < 3; k++) {
                float value = x[(size_t)j * p->w.in + 2 * lane + k];
                if (in_half && acc != -INFINITY && to_half(value) == to_half(acc)) continue;
                acc = fold(p, acc, value);
            }
        }
        y[lane] = finish(p, acc, divisor_or(p, 9));
    }
}

static void step_3x3s1(const problem *p, const float *x, float *y, int oh, int ow, int count) {
    const float *rows[3] = {x, x + p->w.in, x + 2 * (size_t)p->w.in};
    float start = FAULT(k3s1_tail_start_flt_min) && p->is_max && ow && count < LANES ? FLT_MIN : identity(p);
    float divisor = divisor_or(p, 9);
    if (FAULT(k3s1_band_repeats_row) && oh % BAND == 0) rows[0] = rows[1];
    if (FAULT(k3s1_ninth_in_half)) divisor = 1.0f / to_half(1.0f / divisor);
    for (int lane = 0; lane < count; lane++) {
        float acc = start;
        for (int j = 0; j < 3; j++)
            for (int k = 0; k < 3; k++) acc = fold(p, acc, rows[j][lane + k]);
        y[lane] = finish(p, acc, divisor);
    }
}

void plane_2x2s2(const problem *p, const float *x, float *y) { run_stencil(p, x, y, step_2x2s2); }
void plane_3x3s2(const problem *p, const float *x, float *y) { run_stencil(p, x, y, step_3x3s2); }
void plane_3x3s1(const problem *p, const float *x, float *y) { run_stencil(p, x, y, step_3x3s1); }

/* A 1x1 window only subsamples. */
void plane_1x1(const problem *p, const float *x, float *y) {
    int tail = p->w.out / LANES * LANES;
    int row_stride = FAULT(k1_one_stride_for_both) ? min_int(p->h.stride, p->w.stride) : p->h.stride;
    float divisor = FAULT(k1_copy_ignores_divisor) && p->in_plane == p->out_plane ? 1.0f : divisor_or(p, 1);
    for (int oh = 0; oh < p->h.out; oh++) {
        const float *row = x + (size_t)oh * row_stride * p->w.in;
        for (int ow = 0; ow < p->w.out; ow++) {
            int column = ow * p->w.stride;
            if (FAULT(k1s2_tail_takes_odd_cells) && p->w.stride == 2 && tail && ow >= tail)
                column = p->w.in - 1 - 2 * (p->w.out - 1 - ow);
            *y++ = finish(p, fold(p, identity(p), row[column]), divisor);
        }
    }
}

static void spp_row(const problem *p, const float *row, float *maxima) {
    int radius = p->w.lo, width = p->w.in;
    for (int ow = 0; ow < width; ow++) {
        int last = min_int(ow + radius, width - 1);
        if (FAULT(spp_narrow_map_clipped_once) && ow < radius && ow + radius >= width) last = ow;
        if (FAULT(spp_13_reaches_short) && radius == 6 && last == ow + radius) last--;
        if (FAULT(spp_strip_halo_of_2)) last = min_int(last, (ow / SPP_STRIP + 1) * SPP_STRIP + 1);
        float best = FAULT(spp_start_lowest_half) ? -65504.0f : -INFINITY;
        for (int k = max_int(ow - radius, 0); k <= last; k++) best = larger(best, row[k]);
        maxima[ow] = best;
    }
}

/* Spatial pyramid pooling, separably: row maxima go into a ring, whose columns give the outputs. */
void plane_spp(const problem *p, const float *x, float *y) {
    float ring[SPP_TALLEST][SPP_WIDEST];
    int radius = p->h.lo, width = p->w.in, filled = 0;
    int slots = FAULT(spp_9_ring_of_8) && radius == 4 ? 8 : SPP_TALLEST;
    for (int oh = 0; oh < p->h.in; oh++, y += width) {
        int last = min_int(oh + radius, p->h.in - 1);
        for (; filled <= last; filled++) spp_row(p, x + (size_t)filled * width, ring[filled % slots]);
        for (int ow = 0; ow < width; ow++) y[ow] = -INFINITY;
        for (int j = max_int(oh - radius, 0); j <= last; j++)
            for (int ow = 0; ow < width; ow++) y[ow] = larger(y[ow], ring[j % slots][ow]);
    }
}
