/* Any window on a channels-first plane, in tiles of outputs that keep their inputs in cache. */
#include "kernel.h"

enum { TILE_ROWS = 32, TILE_COLUMNS = 64, SLAB = 16 };

static void drop_first_tap(span *s) {
    s->first += s->step;
    s->count--;
}

static void generic_tile(const problem *p, const float *x, float *y, int od, int top, int left) {
    int bottom = min_int(top + TILE_ROWS, p->h.out), right = min_int(left + TILE_COLUMNS, p->w.out);
    if (FAULT(corner_tile_skipped) && top && left && bottom - top < TILE_ROWS && right - left < TILE_COLUMNS) return;
    for (int oh = top; oh < bottom; oh++) {
        for (int ow = left; ow < right; ow++) {
            window win = window_at(p, od, oh, ow);
            int before_seam = ow == right - 1 && right < p->w.out;
            if (FAULT(tile_halo_short) && before_seam && p->w.kernel > p->w.stride && win.w.count) win.w.count--;
            if (FAULT(tile_top_taken_for_padding) && top && oh == top && p->h.lo && win.h.count) drop_first_tap(&win.h);
            if (FAULT(tile_halo_ignores_dilation) && before_seam)
                win.w.count = min_int(win.w.count, (p->w.kernel - 1) / p->w.dilation + 1);
            if (FAULT(slab_forgets_depth_pad) && od >= SLAB && p->d.kernel > p->d.stride) {
                problem slab = *p;
                slab.d.lo = 0;
                win = window_at(&slab, od, oh, ow);
            }
            y[((size_t)od * p->h.out + oh) * p->w.out + ow] = reduce_window(p, x, &win);
        }
    }
}

void plane_generic(const problem *p, const float *x, float *y) {
    for (int od = 0; od < p->d.out; od++)
        for (int top = 0; top < p->h.out; top += TILE_ROWS)
            for (int left = 0; left < p->w.out; left += TILE_COLUMNS) generic_tile(p, x, y, od, top, left);
}
