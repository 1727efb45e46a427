// Backward from one winner per window, for any windows and layout.
//
// A work item owns a tile of cells, or TILE_PLANES small planes, and adds to it in private memory from every window
// over it: no two items write the same cell. Winners are decoded and checked a vector at a time, as they lie in
// memory; those in another tile go to spare slots, so the loop that adds has no branch.

#define BATCH 128  // winners decoded before any is added
#define TILE_CELLS (TILE_D * TILE_H * TILE_W * CHANNELS)
#define SPARE (CEIL_DIV(TILE_PLANES * TILE_CELLS, LANES) * LANES)  // the first slot past the tile

// A tile that is to be larger than its windows may outgrow the stack.
#if IN_SCRATCH
#define TOTALS global
#define SCRATCH , global void *earlier, global void *result, global real *scratch, int4 pass
#else
#define TOTALS private
#define SCRATCH
#endif

INLINE ivec in_range(Range range, ivec at) { return (at >= range.start) & (at < range.stop); }

// To check a cell that is known to be real, a window's taps need not be clipped to the input.
INLINE Spans bounds_at(const Plan *p, const Axis *a, ivec window) {
    if (a->adaptive || p->index == INDEX_WINDOW) return spans_at(a, window);
    return (Spans){(int)a->origin + window * a->stride, (ivec)a->kernel_size};
}

// The slot of each winner among the tile's totals, for `lanes` outputs from element `first` of the tile's plane.
INLINE ivec slots_of(const Plan *p, const Tile *tile, global const void *winners, int first, int lanes, ivec *strays) {
    const coord offset = window_offset(p, tile->plane, 0, 0, 0) + first, room = window_count(p) - offset;
    const Lanes own = lanes_from(p, first, TILE_PLANES);
    const ivec wanted = lane_numbers() < lanes;
    ivec is_tap;
    Cell at;
    if (p->winners == WINNERS_INDICES) {
        const Window window = {bounds_at(p, &p->d, own.z), bounds_at(p, &p->h, own.y), bounds_at(p, &p->w, own.x)};
        const long plane_step = spans_tensor(p) ? plane_size(p) * CHANNELS : 0;
        stored_longs indices = 0;
        fetch_ahead((global const long *)winners + offset, sizeof indices);
        LOAD_SOME(stored_longs, indices, (global const long *)winners + offset, room);
        at = cell_named(p, &window, tile->plane, own.channel, indices - CONVERT(long, own.plane) * plane_step, &is_tap);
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
    return owned ? own.plane * TILE_CELLS + place * CHANNELS + own.channel : SPARE + lane_numbers();
}

// The windows over a tile, and also those over no cell at all, whose indices need checking too.
INLINE Range windows_near(const Axis *a, Range cells) {
    const Range over = windows_over(a, cells.start, cells.stop);
    return (Range){cells.start == 0 ? 0 : over.start, cells.stop == a->cells ? a->windows : over.stop};
}

// Neighbouring windows often share a winner. Taking eight distant ones in turn keeps each from waiting for the last.
INLINE void add_all(TOTALS real *totals, const int *slots, const real *shares, int count) {
    const int eighth = count / 8;
    for (int at = 0; at < eighth; at++) {
        uint to[8];
        real by[8];
        UNROLL for (int turn = 0; turn < 8; turn++) {  // loads that need not wait for the stores
            to[turn] = slots[at + turn * eighth];
            by[turn] = shares[at + turn * eighth];
        }
        UNROLL for (int turn = 0; turn < 8; turn++) totals[to[turn]] += by[turn];
    }
    for (int at = 8 * eighth; at < count; at++) totals[slots[at]] += shares[at];
}

kernel void cpu_scatter(Numbers given, global const void *restrict winners, global const cell *restrict dy,
                        global cell *restrict dx, global int *restrict stray SCRATCH) {
    const Plan p = PLAN;
    const Grid grid = grid_of_cells(&p);
    const Plan groups = in_groups(&p, TILE_PLANES);
#if IN_SCRATCH
    global real *totals = scratch + get_global_id(0) * (SPARE + LANES);
#else
    real totals[SPARE + LANES] __attribute__((aligned(64)));
#endif
    int slots[BATCH + LANES];
    real shares[BATCH + LANES];
    ivec strays = 0;
    for (int at = 0; at < SPARE + LANES; at++) totals[at] = 0;
    FOR_EACH_TILE(number, &groups, grid) {
        Tile tile = tile_at(grid, number);
        tile.plane *= TILE_PLANES;
        const int more_planes = LESSER(p.planes - tile.plane, TILE_PLANES) - 1;
        const Range slices = windows_near(&p.d, tile.d), rows = windows_near(&p.h, tile.h);
        const Range columns = windows_near(&p.w, tile.w);
        // Whole rows of windows follow one another in memory, and so do whole slices and planes.
        const int rows_in_run = TILE_W < p.w.cells ? 1 : GREATER(rows.stop - rows.start, 1);
        const bool has_whole_slices = TILE_W >= p.w.cells && TILE_H >= p.h.cells;
        const int slices_in_run = !has_whole_slices ? 1 : GREATER(slices.stop - slices.start, 1);
        int waiting = 0;
        FOR_RANGE(wz, slices, slices_in_run) FOR_RANGE(wy, rows, rows_in_run) {
            const int stop = window_offset(&p, more_planes, wz + slices_in_run - 1, wy + rows_in_run - 1, columns.stop);
            for (int first = window_offset(&p, 0, wz, wy, columns.start); first < stop; first += LANES) {
                const coord offset = window_offset(&p, tile.plane, 0, 0, 0) + first;
                const int lanes = LESSER(stop - first, LANES);
                *(stored_ints *)(slots + waiting) = CONVERT(int, slots_of(&p, &tile, winners, first, lanes, &strays));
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
        const coord last_plane = tile.plane + more_planes;
        const int count = cell_offset(&p, last_plane, tile.d.stop - 1, tile.h.stop - 1, tile.w.stop) - start;
        for (int at = 0; at < count; at += LANES) {
            fetch_ahead(dx + start + at, 1);
            store_some(dx + start + at, *(TOTALS stored_reals *)(totals + at), count - at);
            *(TOTALS stored_reals *)(totals + at) = 0;
        }
    }
    if (any(strays)) *stray = 1;
}
