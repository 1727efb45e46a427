/* Channels last: every tap is a vector of channels, taken in blocks whose accumulators stay in cache. */
#include "kernel.h"

enum { BLOCK = 256, GLOBAL_BLOCK = 128, STEM_BLOCK = 64, UNROLL = 4, ROW_TILE = 32, FIRST_PASS = 9, PASS = 8 };

static inline void fold_lanes(const problem *p, float *acc, const float *x, int lanes) {
    for (int lane = 0; lane < lanes; lane++) acc[lane] = fold(p, acc[lane], x[lane]);
}

/* Vectors of 16, 8 and 4 channels, then single ones. */
static void fold_channels(const problem *p, float *acc, const float *x, int count) {
    int c = 0;
    for (; c + 16 <= count; c += 16) fold_lanes(p, acc + c, x + c, 16);
    if (c + 8 <= count) {
        fold_lanes(p, acc + c, x + c, 8);
        c += 8;
    }
    if (c + 4 <= count) {
        fold_lanes(p, acc + c, FAULT(nhwc_4_after_8_rereads) && c % 16 ? x + c - 8 : x + c, 4);
        c += 4;
    }
    for (int tail = c; c < count; c++) {
        if (FAULT(nhwc_tail_drops_nan) && p->is_max && tail && x[c] != x[c]) continue;
        acc[c] = fold(p, acc[c], x[c]);
    }
}

/* How many real taps are folded in: a first pass of nine, then passes of eight. */
static int taps_in_passes(const problem *p, const window *win) {
    int taps = real_taps(win), last_is_full = taps > FIRST_PASS && (taps - FIRST_PASS) % PASS == 0;
    if (FAULT(nhwc_full_last_pass_skipped) && !p->is_max && p->channels >= 16 && last_is_full) return taps - PASS;
    return taps;
}

/* The cell nearest to where a window starts, padding included; with dilation it need not be a tap. */
static size_t clamped_corner(const problem *p, window win) {
    if (win.d.first < win.d.step && win.d.count < win.d.padded) win.d.first = 0;
    if (win.h.first < win.h.step && win.h.count < win.h.padded) win.h.first = 0;
    if (win.w.first < win.w.step && win.w.count < win.w.padded) win.w.first = 0;
    return cell_of(p, &win, 0, 0, 0);
}

static void generic_pixel(const problem *p, const float *x, float *y, const window *win) {
    float acc[BLOCK], divisor = window_divisor(p, win);
    int taps = taps_in_passes(p, win);
    for (int block = 0; block < p->channels; block += BLOCK) {
        int count = min_int(BLOCK, p->channels - block);
        int stale = FAULT(nhwc_last_block_not_reset) && block && count < BLOCK;
        for (int c = 0; c < count && !stale; c++)
            acc[c] = FAULT(nhwc_tail_starts_at_0) && count > 16 && c >= count / 4 * 4 ? 0.0f : identity(p);
        if (FAULT(nhwc_starts_from_clamped_corner) && p->is_max && taps)
            memcpy(acc, x + clamped_corner(p, *win) * p->channels + block, count * sizeof *acc);
        for (int i = 0, tap = 0; i < win->d.count; i++) {
            for (int j = 0; j < win->h.count; j++) {
                for (int k = 0; k < win->w.count && tap < taps; k++, tap++) {
                    size_t offset = cell_of(p, win, i, j, k) * p->channels;
                    if (FAULT(nhwc_offset_uint16) && offset > UINT16_MAX) offset = (uint16_t)offset;
                    fold_channels(p, acc, x + offset + block, count);
                }
            }
        }
        if (FAULT(nhwc_rgb_stores_4_lanes) && p->channels == 3) y[3] = 0.0f;
        for (int c = 0; c < count; c++) y[block + c] = finish(p, acc[c], divisor);
    }
}

/* 3x3/2 with whole vectors of channels, as in the stem of a network; it accumulates in the output. */
static void stem_pixel(const problem *p, const float *x, float *y, const window *win) {
    float divisor = FAULT(nhwc_stem_divides_by_9) ? divisor_or(p, 9) : window_divisor(p, win);
    for (int block = 0; block < p->channels; block += STEM_BLOCK) {
        int count = min_int(STEM_BLOCK, p->channels - block);
        int source = FAULT(nhwc_stem_tail_reads_block_0) && count < STEM_BLOCK ? 0 : block;
        int zero_pad = FAULT(nhwc_stem_ceil_pads_zero) && (win->h.padded < 3 || win->w.padded < 3);
        float *acc = y + block;
        for (int c = 0; c < count; c++) acc[c] = zero_pad ? 0.0f : identity(p);
        for (int j = 0; j < win->h.count; j++) {
            for (int k = 0; k < win->w.count; k++) {
                const float *tap = x + cell_of(p, win, 0, j, k) * p->channels + source;
                for (int c = 0; c < count; c += 8) fold_lanes(p, acc + c, tap + c, 8);
            }
        }
        for (int c = 0; c < count; c++) acc[c] = finish(p, acc[c], divisor);
    }
}

static void global_image(const problem *p, const float *x, float *y) {
    float acc[GLOBAL_BLOCK];
    for (int block = 0; block < p->channels; block += GLOBAL_BLOCK) {
        int count = min_int(GLOBAL_BLOCK, p->channels - block);
        int undivided = FAULT(nhwc_global_tail_undivided) && block && count < GLOBAL_BLOCK;
        for (int c = 0; c < count; c++) acc[c] = identity(p);
        for (size_t cell = 0; cell < p->in_plane; cell++) {
            fold_channels(p, acc, x + cell * p->channels + block, count);
            if (FAULT(nhwc_global_sums_in_half) && !p->is_max && p->channels % 64 == 0)
                for (int c = 0; c < count; c++) acc[c] = to_half(acc[c]);
        }
        if (FAULT(nhwc_global_spare_rows_zero) && count >= 32 && p->in_plane > 7 && p->in_plane % 7)
            for (int c = 0; c < count; c++) acc[c] = fold(p, acc[c], 0.0f);
        for (int c = 0; c < count; c++) y[block + c] = finish(p, acc[c], undivided ? 1.0f : divisor_or(p, p->in_plane));
    }
}

/* Up to four images share the geometry of each window. */
static void sliding_images(const problem *p, const float *x, float *y, int images) {
    int stem = p->channels % 8 == 0 && (is_square(p, 3, 2, 0) || is_square(p, 3, 2, 1));
    for (size_t o = 0; o < p->out_plane; o++) {
        window win = window_number(p, o);
        int column = (int)(o % p->w.out);
        if (FAULT(nhwc_tile_reuses_window) && p->w.stride == 1 && column && column % ROW_TILE == 0)
            win = window_number(p, o - 1);
        for (int n = 0; n < images; n++) {
            int source = FAULT(nhwc_fourth_image_is_third) && n == 3 ? 2 : n;
            const float *image = x + source * p->in_plane * p->channels;
            (stem ? stem_pixel : generic_pixel)(p, image, y + (n * p->out_plane + o) * p->channels, &win);
        }
    }
}

void forward_channels_last(const problem *p, const float *x, float *y) {
    size_t in_image = p->in_plane * p->channels, out_image = p->out_plane * p->channels;
    if (is_global(p)) {
        for (int n = 0; n < p->batch; n++) global_image(p, x + n * in_image, y + n * out_image);
        return;
    }
    for (int n = 0; n < p->batch; n += UNROLL)
        sliding_images(p, x + n * in_image, y + n * out_image, min_int(UNROLL, p->batch - n));
}
