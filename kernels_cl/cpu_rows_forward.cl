// Forward for sliding windows with one channel or a few: each lane is one output of a row.
//
// Windows are folded along the width first, straight from the input, with padding masked out; then the rows
// are folded in order, which keeps the tie rules. Where windows overlap, a ring of RING rows keeps each folded
// row for all its windows, so a k x k window costs 2k steps instead of k * k.
//
// A maximum does not mind seeing a cell twice. So for wide ones, stretches of 1, 2, 4, ... cells are doubled
// W_DOUBLINGS times along a row and H_DOUBLINGS times down the ring, and two such stretches cover a window.

#define TILE_VECTORS CEIL_DIV(TILE_W, PIXELS)
#define ROW_VECTORS (W_STRIDE + CEIL_DIV(REACH(W) - 1, LANES))  // that LANES windows lie in

// How much care a row's loads need.
enum { INSIDE, PAST_THE_ROW, PAST_THE_TENSOR };

#define STRIDED(lane, stride, phase) ((PIXEL_OF(lane) * (stride) + (phase)) * CHANNELS + CHANNEL_OF(lane))
#define EVERY_OTHER(lane, phase) STRIDED(lane, 2, phase)

// Every W_STRIDE-th pixel, from pixel `tap` on. Taps in the same stride share their loads.
INLINE vec load_strided(global const cell *from, int tap) {
    const int phase = tap % W_STRIDE;
#if W_STRIDE == 2 && CELL_BYTES * CHANNELS == 1 && defined(__ENDIAN_LITTLE__)  // bytes shuffle slowly
    typedef WIDE(ushort) __attribute__((aligned(1))) pairs;
    return widen(CONVERT(CELL, *(global const pairs *)(from + tap - phase) >> 8 * phase));
#endif
    vec loaded[W_STRIDE];
    UNROLL for (int part = 0; part < W_STRIDE; part++)
        loaded[part] = load(from + (tap - phase) * CHANNELS + part * LANES);
#if W_STRIDE & (W_STRIDE - 1) || (W_STRIDE > 2 && LANES % CHANNELS)
    vec picked;
    UNROLL for (int lane = 0; lane < LANES; lane++)
        picked[lane] = loaded[STRIDED(lane, W_STRIDE, phase) / LANES][STRIDED(lane, W_STRIDE, phase) % LANES];
    return picked;
#else
    UNROLL for (int bit = 1; bit < W_STRIDE; bit *= 2) UNROLL for (int part = 0; part < W_STRIDE / 2; part++) {
        if (part >= W_STRIDE / 2 / bit) continue;
        const vec low = loaded[2 * part], high = loaded[2 * part + 1];
        loaded[part] = phase & bit ? SHUFFLE(low, high, EVERY_OTHER, 1) : SHUFFLE(low, high, EVERY_OTHER, 0);
    }
    return loaded[0];
#endif
}

INLINE vec load_columns(const Plan *p, global const cell *row, ivec column) {
    cells picked = 0;
    NO_UNROLL for (int lane = 0; lane < LANES; lane++)
        picked[lane] = row[LESSER(GREATER(column[lane], 0), p->w.cells - 1) * CHANNELS + CHANNEL_OF(lane)];
    return widen(picked);
}

// Appends one tap of the windows that start at column `start` of a row.
INLINE Fold append_tap(const Plan *p, Fold fold, global const cell *row, int row_place, int start, int tap, int care) {
    const ivec column = start + LANE_PIXELS * W_STRIDE + tap;
    const vec value =
        care == PAST_THE_TENSOR ? load_columns(p, row, column) : load_strided(row + start * CHANNELS, tap);
    if (care == INSIDE) return append_cell(p, fold, value, row_place + column);
    return append_cell_where(p, fold, value, row_place + column, (column >= 0) & (column < p->w.cells));
}

// The lanes of a row of vectors from `distance` lanes into vector `first`. Past its end they are of no use.
INLINE Fold shifted(const Fold *row, int first, int distance) {
    Fold moved = row[first];
    UNROLL for (int lane = 0; lane < LANES; lane++) {
        const int from = LESSER(first + (lane + distance) / LANES, ROW_VECTORS - 1);
        moved.value[lane] = row[from].value[(lane + distance) % LANES];
        moved.place[lane] = row[from].place[(lane + distance) % LANES];
    }
    return moved;
}

INLINE Fold fold_taps(const Plan *p, Fold fold, global const cell *row, int row_place, int start, int care) {
#if W_DOUBLINGS
    Fold stretches[ROW_VECTORS];
    UNROLL for (int v = 0; v < ROW_VECTORS; v++)
        stretches[v] = settled(p, append_tap(p, fold, row, row_place, start, v * LANES, care));
    UNROLL for (int doubling = 0; doubling < W_DOUBLINGS; doubling++)
        UNROLL for (int v = 0; v < ROW_VECTORS; v++)
            stretches[v] = joined(p, stretches[v], shifted(stretches, v, 1 << doubling));
    return joined(p, stretches[0], shifted(stretches, 0, W_KERNEL - (1 << W_DOUBLINGS)));
#else
    if (care == PAST_THE_TENSOR) {
        NO_UNROLL for (int tap = 0; tap < REACH(W); tap += W_DILATION)
            fold = append_tap(p, fold, row, row_place, start, tap, care);
    } else {
        UNROLL for (int tap = 0; tap < REACH(W); tap += W_DILATION)
            fold = append_tap(p, fold, row, row_place, start, tap, care);
    }
    return fold;
#endif
}

// Folds one input row for the windows from `wx`. Loads may run into the neighbouring rows, where there are any.
INLINE Fold fold_row(const Plan *p, Fold fold, global const cell *x, coord plane, int z, int y, int wx) {
    const coord row = cell_offset(p, plane, z, y, 0);
    const int start = W_ORIGIN + wx * W_STRIDE, row_place = place_of(p, z, y, 0);
    const int stop = start + (W_DOUBLINGS ? ROW_VECTORS * LANES : REACH(W) + CEIL_DIV(LANES * W_STRIDE, CHANNELS));
    FETCH_AHEAD(x + row + start * CHANNELS, LANES * W_STRIDE * sizeof(cell));
    if (start >= 0 && stop <= p->w.cells) return fold_taps(p, fold, x + row, row_place, start, INSIDE);
    if (__builtin_expect(row + start * CHANNELS >= 0 && row + stop * CHANNELS <= cell_count(p), 1))
        return fold_taps(p, fold, x + row, row_place, start, PAST_THE_ROW);
    return fold_taps(p, fold, x + row, row_place, start, PAST_THE_TENSOR);
}

INLINE vec first_cells(const Plan *p, global const cell *x, coord plane, Span d, Span h, const Spans *w, int wx) {
    if (!needs_first_cell(p) || d.count == 0 || h.count == 0) return (vec)0;
    const coord row = cell_offset(p, plane, d.first, h.first, 0);
    const int start = W_ORIGIN + wx * W_STRIDE;
    const bool plain = start >= 0 && row + start * CHANNELS + LANES * W_STRIDE <= cell_count(p);
    return plain ? load_strided(x + row + start * CHANNELS, 0) : load_columns(p, x + row, w->first);
}

#if RING

// For each doubling, the fold of the 1, 2, 4, ... rows that end with a row.
typedef struct {
    vec values[H_DOUBLINGS + 1][RING][TILE_VECTORS];
    ivec places[H_DOUBLINGS + 1][RING][WINNERS ? TILE_VECTORS : 1];
} Ring;

INLINE Fold recall(const Ring *ring, int doubling, uint row, int v) {
    return (Fold){ring->values[doubling][row % RING][v], (vec)0, ring->places[doubling][row % RING][WINNERS ? v : 0]};
}

INLINE void remember(const Plan *p, Ring *ring, uint row, int v, Fold fold) {
    fold.value = value_of(p, fold);
    UNROLL for (int doubling = 0; doubling <= H_DOUBLINGS; doubling++) {
        ring->values[doubling][row % RING][v] = fold.value;
        if (WINNERS) ring->places[doubling][row % RING][v] = fold.place;
        if (doubling < H_DOUBLINGS) fold = joined(p, recall(ring, doubling, row - (1 << doubling), v), fold);
    }
}

INLINE Fold append_rows(const Plan *p, Fold fold, const Ring *ring, int top, int v) {
    UNROLL for (int j = 0; j < H_KERNEL; j += 1 << H_DOUBLINGS) {
        const int last = LESSER(j + (1 << H_DOUBLINGS), H_KERNEL) - 1;
        const Fold rows = recall(ring, H_DOUBLINGS, top + last * H_DILATION, v);
        fold = append(p, fold, rows.value, rows.place);
    }
    return fold;
}

#else

typedef char Ring;

#endif

#define FOR_EACH_VECTOR(v, wx, tile) \
    UNROLL_ROW for (int v = 0, wx = (tile).w.start; v < TILE_VECTORS; v++, wx += PIXELS) if (wx < (tile).w.stop)

INLINE void pool_tile(const Plan *p, Tile tile, global const cell *x, global cell *y, global WINNER *winners,
                      Outlet *to_y, Outlet *to_winners, Ring *rings) {
    const Span d = span_of(&p->d, tile.d.start);
    int next_row = INT_MIN;
    FOR_RANGE(wy, tile.h, 1) {
        const Span h = span_of(&p->h, wy);
#if RING
        const int top = p->h.origin + wy * H_STRIDE;
        for (next_row = GREATER(next_row, top); next_row < top + reach(&p->h); next_row++)
            for (int i = 0, z = d.first; i < d.count; i++, z += D_DILATION) FOR_EACH_VECTOR(v, wx, tile) {
                const bool is_real = (uint)next_row < p->h.cells;
                const Fold row = is_real ? fold_row(p, empty_fold(p), x, tile.plane, z, next_row, wx) : empty_fold(p);
                remember(p, &rings[i], next_row, v, row);
            }
#endif
        const coord offset = window_offset(p, tile.plane, tile.d.start, wy, tile.w.start);
        aim(to_y, y + offset);
        if (WINNERS) aim(to_winners, winners + offset);
        FOR_EACH_VECTOR(v, wx, tile) {
            Fold fold = empty_fold(p);
            for (int i = 0, z = d.first; i < d.count; i++, z += D_DILATION) {
#if RING
                fold = append_rows(p, fold, &rings[i], top, v);
#else
                FOR_EACH_TAP(j, H, h) {
                    const int row = h.first + j * H_DILATION;
                    if (IN_ORDER) fold = fold_row(p, fold, x, tile.plane, z, row, wx);
                    else fold = append_fold(p, fold, fold_row(p, empty_fold(p), x, tile.plane, z, row, wx));
                }
#endif
            }
            const Window window = {in_every_lane(d), in_every_lane(h), spans_at(&p->w, wx + LANE_PIXELS)};
            fold = finish(p, &window, fold, first_cells(p, x, tile.plane, d, h, &window.w, wx));
            const lvec base = index_base(p, tile.plane, LANE_CHANNELS);
            const int lanes = LESSER(tile.w.stop - wx, PIXELS) * CHANNELS;
            put_cells(to_y, fold.value, lanes);
            if (WINNERS) put_winners(to_winners, WINNERS_OF(p, &window, base, fold), lanes);
        }
    }
}

INLINE Range cells_under(const Axis *a, Range windows) {
    const coord start = a->origin + (coord)windows.start * a->stride;
    const coord stop = a->origin + (coord)(windows.stop - 1) * a->stride + reach(a);
    return (Range){LESSER(GREATER(start, 0), a->cells), GREATER(LESSER(stop, a->cells), 0)};
}

INLINE bool may_hold_nan(const Plan *p, Tile tile, global const cell *x) {
#ifdef FLOATING
    const Range slices = cells_under(&p->d, tile.d), rows = cells_under(&p->h, tile.h);
    const Range columns = cells_under(&p->w, tile.w);
    ivec found = 0;
    FOR_RANGE(z, slices, 1) FOR_RANGE(row, rows, 1) FOR_RANGE(column, columns, PIXELS) {
        const coord offset = cell_offset(p, tile.plane, z, row, column);
        const vec value = load_some(x + offset, cell_count(p) - offset);
        found |= value != value;
    }
    return any(found);
#else
    return false;
#endif
}

kernel void cpu_rows_forward(Numbers given, global const cell *restrict x, global cell *restrict y,
                             global void *restrict winners) {
    const Plan p = PLAN;
    const Grid grid = grid_of_windows(&p);
    Basin basins[2];
    Outlet to_y = {&basins[0]}, to_winners = {&basins[1]};
    Ring rings[RING ? D_KERNEL : 1];
    // Doubling waits on each step, and minding NaN triples that wait. Looking for one first is cheaper.
    const bool looks_first = (W_DOUBLINGS || H_DOUBLINGS) && p.nan == NAN_PROPAGATE;
    Plan without_nan = p;
    without_nan.nan = NAN_SKIP;
    FOR_EACH_TILE(number, &p, grid) {
        const Tile tile = tile_at(grid, number);
        if (looks_first && !may_hold_nan(&p, tile, x))
            pool_tile(&without_nan, tile, x, y, winners, &to_y, &to_winners, rings);
        else pool_tile(&p, tile, x, y, winners, &to_y, &to_winners, rings);
    }
    flush(&to_y);
    flush(&to_winners);
    END_STREAMING();
}
