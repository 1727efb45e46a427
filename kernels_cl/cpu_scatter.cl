// Backward from one winner per window, for any windows and layout.
//
// Windows and cells advance through memory at a steady ratio: no tap lies more than BEHIND cells before or AHEAD
// cells after its window's mark. So a work item that owns a stretch of dx takes the windows as they lie, adds to a
// ring of RING totals, and writes out those that have fallen behind. Winners are decoded and checked a vector at a
// time; those outside the stretch go to spare slots, so the loop that adds has no branch.

#if IN_SCRATCH  // the ring would outgrow the stack
#define TOTALS global
#define SCRATCH , global real *restrict scratch
#else
#define TOTALS private
#define SCRATCH
#endif

INLINE coord mark_of(const Plan *p, coord window) {
    return window * cell_offset(p, 1, 0, 0, 0) / window_offset(p, 1, 0, 0, 0);
}

INLINE coord window_marked(const Plan *p, coord cell) {
    return cell * window_offset(p, 1, 0, 0, 0) / cell_offset(p, 1, 0, 0, 0);
}

// To check a cell that is known to be real, a window's taps need not be clipped to the input.
INLINE Spans bounds_at(const Plan *p, const Axis *a, ivec window) {
    if (a->adaptive || p->index == INDEX_WINDOW) return spans_at(a, window);
    return (Spans){(int)a->origin + window * a->stride, (ivec)a->kernel_size};
}

// The slots of the winners of `room` windows, or LANES if that is fewer.
INLINE ivec slots_of(const Plan *p, Range stretch, Lanes own, global const void *winners, coord first, coord room,
                     ivec *strays) {
    ivec is_tap, place;
    if (p->winners == WINNERS_INDICES) {
        const Window window = {bounds_at(p, &p->d, own.z), bounds_at(p, &p->h, own.y), bounds_at(p, &p->w, own.x)};
        stored_longs indices = -1;
        FETCH_AHEAD((global const long *)winners + first, sizeof indices);
        LOAD_SOME(stored_longs, indices, (global const long *)winners + first, room);
        const Cell at = cell_named(p, &window, index_base_of(p, own), indices, &is_tap);
        place = (at.z * p->h.cells + at.y) * p->w.cells + at.x;
        *strays = is_tap | CONVERT(WHOLE, indices == -1) ? *strays : (ivec)-1;
    } else {
        stored_ints places = -1;
        FETCH_AHEAD((global const int *)winners + first, sizeof places);
        LOAD_SOME(stored_ints, places, (global const int *)winners + first, room);
        place = CONVERT(WHOLE, places);
        is_tap = place >= 0;
    }
    const ivec at = own.plane * (int)cell_offset(p, 1, 0, 0, 0) + place * CHANNELS + own.channel - stretch.start;
    return is_tap & is_below(at, (ivec)(stretch.stop - stretch.start)) ? at & (RING - 1) : RING + lane_numbers();
}

// Neighbouring windows often share a winner. Taking eight distant ones in turn keeps each from waiting for the last.
INLINE void add_all(TOTALS real *totals, const int *slots, const real *shares) {
    NO_UNROLL for (int at = 0; at < BATCH / 8; at++) {
        uint to[8];
        real by[8];
        UNROLL for (int turn = 0; turn < 8; turn++) {  // loads that need not wait for the stores
            to[turn] = slots[at + turn * BATCH / 8];
            by[turn] = shares[at + turn * BATCH / 8];
        }
        UNROLL for (int turn = 0; turn < 8; turn++)
            totals[to[turn]] = OVERLAPS ? totals[to[turn]] + by[turn] : by[turn];
    }
}

// Moves whole vectors of totals to dx, from cell `at` to before `stop`, and says where it ended.
INLINE coord drain(const Plan *p, TOTALS real *totals, Range stretch, global cell *dx, coord at, coord stop) {
    NO_UNROLL for (; at + LANES <= stop; at += LANES) {
        TOTALS stored_reals *total = (TOTALS stored_reals *)(totals + ((at - stretch.start) & (RING - 1)));
        const cells values = narrow(*total);
        *total = 0;
        if (__builtin_expect(at >= 0 && at + LANES <= cell_count(p), 1)) STORE_ALIGNED(cells, dx + at, values);
        else NO_UNROLL for (int lane = GREATER(-at, 0); lane < LESSER(cell_count(p) - at, LANES); lane++)
            dx[at + lane] = values[lane];
    }
    return at;
}

// Batches start at multiples of BATCH, so the order of additions does not depend on the stretches.
INLINE void fill(const Plan *p, Range stretch, TOTALS real *totals, global const void *winners, global const cell *dy,
                 global cell *dx, ivec *strays) {
    const coord stop = LESSER(window_marked(p, (coord)stretch.stop + BEHIND) + 1, window_count(p));
    coord first = window_marked(p, GREATER((coord)stretch.start - AHEAD, 0)) / BATCH * BATCH, drained = stretch.start;
    int slots[BATCH] __attribute__((aligned(64)));
    real shares[BATCH] __attribute__((aligned(64)));
    for (Lanes own = lanes_from(p, first); first < stop;) {
        NO_UNROLL for (int at = 0; at < BATCH; at += LANES, first += LANES, own = next_lanes(p, own)) {
            const coord room = window_count(p) - first;
            *(stored_ints *)(slots + at) = CONVERT(int, slots_of(p, stretch, own, winners, first, room, strays));
            FETCH_AHEAD(dy + first, 1);
            *(stored_reals *)(shares + at) = load_some(dy + first, room) + 0;  // as in a sum, -0 becomes 0
        }
        add_all(totals, slots, shares);
        drained = drain(p, totals, stretch, dx, drained, LESSER(mark_of(p, first) - BEHIND, stretch.stop));
    }
    drain(p, totals, stretch, dx, drained, stretch.stop);
}

kernel void cpu_scatter(Numbers given, global const void *restrict winners, global const cell *restrict dy,
                        global cell *restrict dx, global int *restrict stray SCRATCH) {
    const Plan p = PLAN;
#if IN_SCRATCH
    global real *totals = scratch + get_global_id(0) * (RING + LANES);
#else
    real totals[RING + LANES] __attribute__((aligned(64)));
#endif
    for (int at = 0; at < RING + LANES; at++) totals[at] = 0;
    // Stretches are whole vectors as memory is aligned, so the outermost reach past dx.
    const coord skew = (size_t)dx / sizeof(cell) % LANES, vectors = CEIL_DIV(skew + cell_count(&p), LANES);
    const coord start = vectors * get_global_id(0) / get_global_size(0) * LANES - skew;
    const coord stop = vectors * (get_global_id(0) + 1) / get_global_size(0) * LANES - skew;
    ivec strays = 0;
    for (coord at = start; at < stop; at += LONGEST)
        fill(&p, (Range){at, LESSER(at + LONGEST, stop)}, totals, winners, dy, dx, &strays);
    if (any(strays)) *stray = 1;
    END_STREAMING();
}
