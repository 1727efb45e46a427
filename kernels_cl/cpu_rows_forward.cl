// Channels-first forward for sliding windows: each lane is one window of a row.
//
// Windows are reduced along the width first, straight from the input, with padding masked out; then the
// rows are folded in order, which keeps the tie rules. Where windows overlap, a ring of RING rows keeps
// each reduced row for all its windows, so a k x k window costs 2k steps instead of k * k.

#define TILE_VECTORS CEIL_DIV(TILE_W, LANES)
#define W_REACH ((W_KERNEL - 1) * W_DILATION + 1)

// Every W_STRIDE-th cell, from cell `tap` on. Taps in the same stride share their loads.
INLINE vec load_strided(global const cell *from, int tap) {
    if (W_STRIDE == 1) return load(from + tap);
    const int phase = tap % W_STRIDE;
    vec picked, loaded[W_STRIDE];
    UNROLL for (int part = 0; part < W_STRIDE; part++) loaded[part] = load(from + tap - phase + part * LANES);
    UNROLL for (int lane = 0; lane < LANES; lane++)
        picked[lane] = loaded[(lane * W_STRIDE + phase) / LANES][(lane * W_STRIDE + phase) % LANES];
    return picked;
}

INLINE vec load_columns(const Plan *p, global const cell *row, ivec column) {
    cells picked = 0;
    _Pragma("nounroll") for (int lane = 0; lane < LANES; lane++)
        picked[lane] = row[LESSER(GREATER(column[lane], 0), p->w.cells - 1)];
    return widen(picked);
}

INLINE ivec in_row(const Plan *p, ivec column) { return (column >= 0) & (column < p->w.cells); }

// Folds one input row for the windows from `wx`.
INLINE Fold fold_row(const Plan *p, global const cell *x, coord plane, int z, int y, int wx) {
    const coord row = cell_offset(p, plane, z, y, 0);
    const int start = W_ORIGIN + wx * W_STRIDE, row_place = place_of(p, z, y, 0);
    const ivec columns = start + lane_numbers() * W_STRIDE;
    Fold fold = empty_fold(p);
    fetch_ahead(x + row + start, LANES * W_STRIDE * sizeof(cell));
    if (start >= 0 && start + W_REACH + LANES * W_STRIDE <= p->w.cells) {
        UNROLL for (int tap = 0; tap < W_REACH; tap += W_DILATION)
            fold = append_cell(p, fold, load_strided(x + row + start, tap), row_place + columns + tap);
    } else if (__builtin_expect(row + start >= 0 && row + start + W_REACH + LANES * W_STRIDE <= cell_count(p), 1)) {
        UNROLL for (int tap = 0; tap < W_REACH; tap += W_DILATION)  // reads into the neighbouring rows
            fold = append_cell_where(p, fold, load_strided(x + row + start, tap), row_place + columns + tap,
                                     in_row(p, columns + tap));
    } else {  // the tensor's first and last rows have no neighbours to read into
        _Pragma("nounroll") for (int tap = 0; tap < W_REACH; tap += W_DILATION)
            fold = append_cell_where(p, fold, load_columns(p, x + row, columns + tap), row_place + columns + tap,
                                     in_row(p, columns + tap));
    }
    return fold;
}

INLINE vec first_cells(const Plan *p, global const cell *x, coord plane, Span d, Span h, const Spans *w, int wx) {
    if (!needs_first_cell(p) || d.count == 0 || h.count == 0) return (vec)0;
    const coord row = cell_offset(p, plane, d.first, h.first, 0);
    const int start = W_ORIGIN + wx * W_STRIDE;
    const bool plain = start >= 0 && row + start + LANES * W_STRIDE <= cell_count(p);
    return plain ? load_strided(x + row + start, 0) : load_columns(p, x + row, w->first);
}

#define FOR_EACH_VECTOR(v, wx, tile) \
    UNROLL_ROW for (int v = 0, wx = (tile).w.start; v < TILE_VECTORS; v++, wx += LANES) if (wx < (tile).w.stop)

kernel void cpu_rows_forward(Numbers given, global const cell *restrict x, global cell *restrict y,
                             global void *restrict winners) {
    const Plan p = PLAN;
    const Grid grid = grid_of_windows(&p);
    const coord limit = spill_limit(&p, grid);
#if RING
    vec ring_values[D_KERNEL][RING][TILE_VECTORS];
    ivec ring_places[D_KERNEL][RING][WINNERS ? TILE_VECTORS : 1];
#endif
    FOR_EACH_TILE(number, &p, grid) {
        const Tile tile = tile_at(grid, number);
        const Span d = span_of(&p.d, tile.d.start);
        int next_row = INT_MIN;
        FOR_RANGE(wy, tile.h, 1) {
            const Span h = span_of(&p.h, wy);
#if RING
            const int top = p.h.origin + wy * H_STRIDE;
            for (next_row = GREATER(next_row, top); next_row < top + reach(&p.h); next_row++)
                for (int i = 0; i < d.count; i++) FOR_EACH_VECTOR(v, wx, tile) {
                    Fold part = empty_fold(&p);
                    if ((uint)next_row < p.h.cells) part = fold_row(&p, x, tile.plane, d.first + i * D_DILATION, next_row, wx);
                    ring_values[i][(uint)next_row % RING][v] = value_of(&p, part);
                    if (WINNERS) ring_places[i][(uint)next_row % RING][v] = part.place;
                }
#endif
            const coord offset = window_offset(&p, tile.plane, tile.d.start, wy, 0);
            FOR_EACH_VECTOR(v, wx, tile) {
                Fold fold = empty_fold(&p);
                for (int i = 0; i < d.count; i++) {
#if RING
                    UNROLL for (int j = 0; j < H_KERNEL; j++) {
                        const uint row = (uint)(top + j * H_DILATION) % RING;
                        fold = append(&p, fold, ring_values[i][row][v], WINNERS ? ring_places[i][row][v] : (ivec)0);
                    }
#else
                    for (int j = 0; j < h.count; j++)
                        fold = append_fold(&p, fold, fold_row(&p, x, tile.plane, d.first + i * D_DILATION, h.first + j * H_DILATION, wx));
#endif
                }
                const Window window = {in_every_lane(d), in_every_lane(h), spans_from(&p.w, wx)};
                fold = finish(&p, &window, fold, first_cells(&p, x, tile.plane, d, h, &window.w, wx));
                store_outputs(&p, y, winners, offset + wx, GREATER(limit - offset, tile.w.stop) - wx, &window,
                              tile.plane, fold);
            }
        }
    }
}
