// Backward from one winner per window, for any windows and layout: a scatter that needs no atomics.
//
// Window n has its anchor at cell n * cells / windows, and none of its taps lies more than BEHIND cells before or AHEAD
// cells after that. So a work item that owns a segment of dx takes the windows in the order of memory, adds each
// gradient to a ring of RING totals, and writes out the totals that no later window can reach. In a row with kernel 3,
// stride 2 and padding 1, window 10 has its anchor at cell 20 and its taps at 19 to 21, so cells up to 18 are done.
//
// Winners are decoded and checked a vector at a time. Those outside the segment go to spare slots, so the loop that
// adds has no branch.

#if IN_SCRATCH  // the ring would outgrow the stack
#define TOTALS global
#define SCRATCH , global real *restrict scratch
#else
#define TOTALS private
#define SCRATCH
#endif

INLINE coord anchor_of(const Plan *p, coord window) {
    return window * cell_offset(p, 1, 0, 0, 0) / window_offset(p, 1, 0, 0, 0);
}

INLINE coord window_anchored_at(const Plan *p, coord cell) {
    return cell * window_offset(p, 1, 0, 0, 0) / cell_offset(p, 1, 0, 0, 0);
}

// To check a cell that is known to be real, a window's taps need not be clipped to the input.
INLINE Spans bounds_at(const Plan *p, const Axis *a, ivec window) {
    if (a->adaptive || p->index == INDEX_WINDOW) return spans_at(a, window);
    return (Spans){(int)a->origin + window * a->stride, (ivec)a->kernel_size};
}

// Finds the slots in the ring of the winners of `room` windows, or of LANES if that is fewer.
INLINE ivec slots_of(const Plan *p, Range segment, Positions own, global const void *winners, coord first, coord room,
                     ivec *bad_indices) {
    ivec is_tap, place;
    if (p->winners == WINNERS_INDICES) {
        const Window window = {bounds_at(p, &p->d, own.z), bounds_at(p, &p->h, own.y), bounds_at(p, &p->w, own.x)};
        stored_longs indices = -1;
        PREFETCH_AHEAD((global const long *)winners + first, sizeof indices);
        LOAD_SOME(stored_longs, indices, (global const long *)winners + first, room);
        const Cell at = cell_named(p, &window, index_base_of(p, own), indices, &is_tap);
        place = (at.z * p->h.cells + at.y) * p->w.cells + at.x;
        *bad_indices = is_tap | CONVERT(INTEGER, indices == -1) ? *bad_indices : (ivec)-1;
    } else {
        stored_ints places = -1;
        PREFETCH_AHEAD((global const int *)winners + first, sizeof places);
        LOAD_SOME(stored_ints, places, (global const int *)winners + first, room);
        place = CONVERT(INTEGER, places);
        is_tap = place >= 0;
    }
    const ivec at = own.plane * (int)cell_offset(p, 1, 0, 0, 0) + place * CHANNELS + own.channel - segment.start;
    return is_tap & is_below(at, (ivec)(segment.stop - segment.start)) ? at & (RING - 1) : RING + lane_numbers();
}

// Neighbouring windows often share a winner. Taking eight distant ones in turn keeps each from waiting for the last.
#define TURN(at, n) (IN_ORDER ? 8 * (at) + (n) : (at) + (n) * BATCH / 8)

INLINE void add_all(TOTALS real *totals, const int *slots, const real *shares) {
    NO_UNROLL for (int at = 0; at < BATCH / 8; at++) {
        uint to[8];
        real by[8];
        UNROLL for (int n = 0; n < 8; n++) {  // loads that need not wait for the stores
            to[n] = slots[TURN(at, n)];
            by[n] = shares[TURN(at, n)];
        }
        UNROLL for (int n = 0; n < 8; n++)
            totals[to[n]] = OVERLAPS ? totals[to[n]] + by[n] : by[n];
    }
}

// Moves whole vectors of totals to dx, from cell `at` to before `stop`, and says where it ended.
INLINE coord drain(const Plan *p, TOTALS real *totals, Range segment, global cell *dx, coord at, coord stop) {
    NO_UNROLL for (; at + LANES <= stop; at += LANES) {
        TOTALS stored_reals *total = (TOTALS stored_reals *)(totals + ((at - segment.start) & (RING - 1)));
        const cells values = narrow(*total);
        *total = 0;
        if (__builtin_expect(at >= 0 && at + LANES <= cell_count(p), 1)) STORE_ALIGNED(cells, dx + at, values);
        else NO_UNROLL for (int lane = GREATER(-at, 0); lane < LESSER(cell_count(p) - at, LANES); lane++)
            dx[at + lane] = values[lane];
    }
    return at;
}

// Batches start at multiples of BATCH, so the order of additions does not depend on the segments.
INLINE void scatter_segment(const Plan *p, Range segment, TOTALS real *totals, global const void *winners,
                            global const cell *dy, global cell *dx, ivec *bad_indices) {
    const coord stop = LESSER(window_anchored_at(p, (coord)segment.stop + BEHIND) + 1, window_count(p));
    coord first = window_anchored_at(p, GREATER((coord)segment.start - AHEAD, 0)) / BATCH * BATCH;
    coord drained = segment.start;
    int slots[BATCH] __attribute__((aligned(64)));
    real shares[BATCH] __attribute__((aligned(64)));
    for (Positions own = positions_from(p, first); first < stop;) {
        NO_UNROLL for (int at = 0; at < BATCH; at += LANES, first += LANES, own = next_positions(p, own)) {
            const coord room = window_count(p) - first;
            *(stored_ints *)(slots + at) = CONVERT(int, slots_of(p, segment, own, winners, first, room, bad_indices));
            PREFETCH_AHEAD(dy + first, 1);
            *(stored_reals *)(shares + at) = load_some(dy + first, room) + 0;  // as in a sum, -0 becomes 0
        }
        add_all(totals, slots, shares);
        drained = drain(p, totals, segment, dx, drained, LESSER(anchor_of(p, first) - BEHIND, segment.stop));
    }
    drain(p, totals, segment, dx, drained, segment.stop);
}

kernel void cpu_scatter(Numbers given, global const void *restrict winners, global const cell *restrict dy,
                        global cell *restrict dx, global int *restrict has_bad_index SCRATCH) {
    const Plan p = PLAN;
#if IN_SCRATCH
    global real *totals = scratch + get_global_id(0) * (RING + LANES);
#else
    real totals[RING + LANES] __attribute__((aligned(64)));
#endif
    for (int at = 0; at < RING + LANES; at++) totals[at] = 0;
    // Segments start and end at aligned vectors, so the first and the last may reach past dx.
    const coord misalignment = (size_t)dx / sizeof(cell) % LANES;
    const Stretch vectors = OWN_STRETCH(CEIL_DIV(misalignment + cell_count(&p), LANES));
    const coord start = vectors.start * LANES - misalignment, stop = vectors.stop * LANES - misalignment;
    ivec bad_indices = 0;
    for (coord at = start; at < stop; at += LONGEST)
        scatter_segment(&p, (Range){at, LESSER(at + LONGEST, stop)}, totals, winners, dy, dx, &bad_indices);
    if (any(bad_indices)) *has_bad_index = 1;
    STORE_FENCE();
}
