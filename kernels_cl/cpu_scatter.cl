// Backward from one winner per window, for any windows and layout.
//
// A work item owns a tile of cells and adds to it, in private memory, from every window over it: no two
// items write the same cell. Winners are decoded and checked a vector at a time; those that lie in another
// tile go to spare slots, so the loop that adds has no branch.

#define BATCH 512  // winners decoded before any is added
#define SPARE (CEIL_DIV(TILE_D * TILE_H * TILE_W * CHANNELS, LANES) * LANES)  // the first slot past the tile

// A short row is unrolled, which turns its windows' spans into constants.
#if CHANNELS == 1 && TILE_W >= W_SIZE && W_OUT <= 4 * LANES
#define UNROLL_WINDOWS UNROLL
#else
#define UNROLL_WINDOWS
#endif

INLINE ivec in_range(Range range, ivec at) { return (at >= range.start) & (at < range.stop); }

// The slot of each winner among the tile's totals, for `lanes` windows or channels from `offset`.
INLINE ivec slots_of(const Plan *p, const Tile *tile, global const void *winners, coord offset, int lanes,
                     const Window *window, ivec channel, ivec *strays) {
    const coord room = window_count(p) - offset;
    const ivec wanted = lane_numbers() < lanes;
    ivec is_tap;
    Cell at;
    if (p->winners == WINNERS_INDICES) {
        stored_longs indices = 0;
        fetch_ahead((global const long *)winners + offset, sizeof indices);
        LOAD_SOME(stored_longs, indices, (global const long *)winners + offset, room);
        at = cell_named(p, window, tile->plane, channel, indices, &is_tap);
        *strays |= wanted & ~is_tap & CONVERT(WHOLE, indices != -1);
    } else {
        stored_ints places = 0;
        fetch_ahead((global const int *)winners + offset, sizeof places);
        LOAD_SOME(stored_ints, places, (global const int *)winners + offset, room);
        at = cell_at(p, CONVERT(WHOLE, places));
        is_tap = CONVERT(WHOLE, places) >= 0;
    }
    ivec owned = wanted & is_tap;
    if (TILE_D < p->d.cells) owned &= in_range(tile->d, at.z);
    if (TILE_H < p->h.cells) owned &= in_range(tile->h, at.y);
    if (TILE_W < p->w.cells) owned &= in_range(tile->w, at.x);
    const ivec place = ((at.z - tile->d.start) * TILE_H + at.y - tile->h.start) * TILE_W + at.x - tile->w.start;
    return owned ? place * CHANNELS + channel : SPARE + lane_numbers();
}

// The windows over a tile, and also those over no cell at all, whose indices need checking too.
INLINE Range windows_near(const Axis *a, Range cells) {
    const Range over = windows_over(a, cells.start, cells.stop);
    return (Range){cells.start == 0 ? 0 : over.start, cells.stop == a->cells ? a->windows : over.stop};
}

// Neighbouring windows often share a winner. Taking eight distant ones in turn keeps each from waiting for the last.
INLINE void add_all(real *totals, const int *slots, const real *shares, int count) {
    const int eighth = count / 8;
    for (int at = 0; at < eighth; at++)
        UNROLL for (int turn = 0; turn < 8; turn++) totals[slots[at + turn * eighth]] += shares[at + turn * eighth];
    for (int at = 8 * eighth; at < count; at++) totals[slots[at]] += shares[at];
}

kernel void cpu_scatter(Numbers given, global const void *restrict winners, global const cell *restrict dy,
                        global cell *restrict dx, global int *restrict stray) {
    const Plan p = PLAN;
    const Grid grid = grid_of_cells(&p);
    const coord limit = spill_limit(&p, grid) * CHANNELS;
    real totals[SPARE + LANES] __attribute__((aligned(64)));
    int slots[BATCH + LANES];
    real shares[BATCH + LANES];
    ivec strays = 0;
    for (int at = 0; at < SPARE + LANES; at++) totals[at] = 0;
    FOR_EACH_TILE(number, &p, grid) {
        const Tile tile = tile_at(grid, number);
        const Range slices = windows_near(&p.d, tile.d), rows = windows_near(&p.h, tile.h);
        const Range columns = windows_near(&p.w, tile.w);
        int waiting = 0;
        FOR_RANGE(wz, slices, 1) FOR_RANGE(wy, rows, 1)
        UNROLL_WINDOWS FOR_RANGE(wx, columns, CHANNELS == 1 ? LANES : 1) {
            const Window window = {in_every_lane(span_of(&p.d, wz)), in_every_lane(span_of(&p.h, wy)),
                                   CHANNELS == 1 ? spans_from(&p.w, wx) : in_every_lane(span_of(&p.w, wx))};
            for (int channel = 0; channel < CHANNELS; channel += LANES) {
                const coord offset = window_offset(&p, tile.plane, wz, wy, wx) + channel;
                const int lanes = LESSER(CHANNELS == 1 ? columns.stop - wx : CHANNELS - channel, LANES);
                const ivec channels = CHANNELS == 1 ? (ivec)0 : channel + lane_numbers();
                *(stored_ints *)(slots + waiting) =
                    CONVERT(int, slots_of(&p, &tile, winners, offset, lanes, &window, channels, &strays));
                fetch_ahead(dy + offset, 1);
                *(stored_reals *)(shares + waiting) = load_some(dy + offset, window_count(&p) - offset);
                waiting += lanes;
                if (waiting >= BATCH) {
                    add_all(totals, slots, shares, waiting);
                    waiting = 0;
                }
            }
        }
        add_all(totals, slots, shares, waiting);
        // The host shapes tiles so that each is one stretch of memory.
        const coord start = cell_offset(&p, tile.plane, tile.d.start, tile.h.start, tile.w.start);
        const int count = cell_offset(&p, tile.plane, tile.d.stop - 1, tile.h.stop - 1, tile.w.stop) - start;
        for (int at = 0; at < count; at += LANES) {
            fetch_ahead(dx + start + at, 1);
            store_some(dx + start + at, *(stored_reals *)(totals + at), GREATER(limit - start, count) - at);
            *(stored_reals *)(totals + at) = 0;
        }
    }
    if (any(strays)) *stray = 1;
}
