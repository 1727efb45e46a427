// GPU forward for sliding windows. A work item makes STRIP outputs down one column, for LANES channels, so
// neighbouring items read and write neighbouring addresses. It folds each input row once, in registers, for
// all of its windows; every loop is unrolled, which keeps many loads in flight.

#define STRIP_ROWS ((STRIP - 1) * H_STRIDE + (H_KERNEL - 1) * H_DILATION + 1)

INLINE bool is_tap_of(int window, int row) {
    const int tap = row - window * H_STRIDE;
    return tap >= 0 && tap % H_DILATION == 0 && tap / H_DILATION < H_KERNEL;
}

kernel void gpu_strips(Numbers given, global const cell *restrict x, global cell *restrict y,
                       global void *restrict winners) {
    const Plan p = PLAN;
    const Position at = position_of(get_global_id(0), p.d.windows, CEIL_DIV(p.h.windows, STRIP), p.w.windows,
                                    CHANNELS / LANES);
    if (at.plane >= p.planes) return;
    const int channel = at.channel * LANES;
    const int top = p.h.origin + at.y * STRIP * H_STRIDE, left = p.w.origin + at.x * W_STRIDE;
    const Span d = span_of(&p.d, at.z), w = span_of(&p.w, at.x);
    global const cell *plane = x + cell_offset(&p, at.plane, 0, 0, 0) + channel;

    Fold folds[STRIP];
    UNROLL for (int s = 0; s < STRIP; s++) folds[s] = empty_fold(&p);
    UNROLL for (int i = 0; i < D_KERNEL; i++) {
        const int corner = place_of(&p, d.first + i * D_DILATION, top, left);
        global const cell *from = plane + (coord)corner * CHANNELS;
        UNROLL for (int row = 0; row < STRIP_ROWS; row++) {
            const bool row_is_real = i < d.count && (uint)(top + row) < (uint)p.h.cells;
            Fold part = empty_fold(&p);
            UNROLL for (int tap = 0; tap < W_KERNEL * W_DILATION; tap += W_DILATION) {
                const bool is_real = row_is_real & ((uint)(left + tap) < (uint)p.w.cells);
                const int step = row * p.w.cells + tap;
                const vec term = is_real ? term_of(&p, load(from + (coord)step * CHANNELS)) : neutral(&p);
                part = append(&p, part, term, (ivec)(is_real ? corner + step : -1));
            }
            UNROLL for (int s = 0; s < STRIP; s++)
                if (is_tap_of(s, row)) folds[s] = append_fold(&p, folds[s], part);
        }
    }
    UNROLL for (int s = 0; s < STRIP; s++) {
        const int wy = at.y * STRIP + s;
        if (wy >= p.h.windows) return;
        const Span h = span_of(&p.h, wy);
        const Window window = window_of(d, h, w);
        const bool reads_first = needs_first_cell(&p) && d.count && h.count && w.count;
        const vec first = reads_first ? load(plane + cell_offset(&p, 0, d.first, h.first, w.first)) : (vec)0;
        const Fold result = finish(&p, &window, folds[s], first);
        const coord offset = window_offset(&p, at.plane, at.z, wy, at.x) + channel;
        store(y + offset, result.value);
        store_winners(&p, winners, offset, &window, at.plane, channel + lane_numbers(), result.place);
    }
}
