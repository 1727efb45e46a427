// Channels-last pooling of any windows: the lanes are channels, BLOCK vectors at a time.
// The last vector of a pixel overlaps the one before it, so there is no scalar tail.

#define FOR_EACH_BLOCK(block) for (int block = 0; block < CHANNELS; block += BLOCK * LANES)
#if BLOCK <= 8  // in registers
#define FOR_EACH_VECTOR(v) UNROLL for (int v = 0; v < BLOCK; v++)
#else
#define FOR_EACH_VECTOR(v) _Pragma("unroll 2") for (int v = 0; v < BLOCK; v++)
#endif

// Folds of a block of channels. What a plan has no use for is then never stored.
typedef struct { vec values[BLOCK], asides[BLOCK]; ivec places[WINNERS ? BLOCK : 1]; } Folds;

INLINE bool uses_aside(const Plan *p) {
#ifdef FLOATING
    return selects(p) ? p->nan == NAN_PROPAGATE && !WINNERS : p->long_sums;
#else
    return false;
#endif
}

INLINE Fold fold_at(const Plan *p, const Folds *folds, int v) {
    return (Fold){folds->values[v], uses_aside(p) ? folds->asides[v] : (vec)0, WINNERS ? folds->places[v] : (ivec)0};
}

INLINE void keep(const Plan *p, Folds *folds, int v, Fold fold) {
    folds->values[v] = fold.value;
    if (uses_aside(p)) folds->asides[v] = fold.aside;
    if (WINNERS) folds->places[v] = fold.place;
}

INLINE void clear(const Plan *p, Folds *folds) { FOR_EACH_VECTOR(v) keep(p, folds, v, empty_fold(p)); }

INLINE int channel_of(int block, int v) {
    return CHANNELS % (BLOCK * LANES) ? LESSER(block + v * LANES, CHANNELS - LANES) : block + v * LANES;
}

// Appends one row of a window's cells. `fresh` says that no earlier window has read the row.
INLINE void fold_pixels(const Plan *p, Folds *folds, global const cell *x, coord plane, int z, int y, Span w,
                        int block, bool fresh) {
    FOR_EACH_TAP(k, W, w) {
        const int place = place_of(p, z, y, w.first + k * W_DILATION);
        global const cell *pixel = x + cell_offset(p, plane, 0, 0, place);
        FOR_EACH_VECTOR(v) {
            global const cell *cells = pixel + channel_of(block, v);
            if (fresh && k >= w.count - W_STRIDE && v * LANES * sizeof(cell) % 64 == 0) FETCH_AHEAD(cells, 1);
            keep(p, folds, v, append_cell(p, fold_at(p, folds, v), load(cells), (ivec)place));
        }
    }
}

INLINE void emit(const Plan *p, const Folds *folds, global const cell *x, global cell *y, global void *winners,
                 coord plane, int wz, int wy, int wx, int block) {
    const Span d = span_of(&p->d, wz), h = span_of(&p->h, wy), w = span_of(&p->w, wx);
    const Window window = window_of(d, h, w);
    FOR_EACH_VECTOR(v) {
        const int channel = channel_of(block, v);
        const coord offset = window_offset(p, plane, wz, wy, wx) + channel;
        const vec first = first_cell_of(p, x + cell_offset(p, plane, 0, 0, 0) + channel, d, h, w);
        const Fold result = finish(p, &window, fold_at(p, folds, v), first);
        store_whole(y + offset, result.value);
        store_winners(p, winners, offset, &window, plane, channel + lane_numbers(), result);
    }
}

kernel void cpu_channels_forward(Numbers given, global const cell *restrict x, global cell *restrict y,
                                 global void *restrict winners) {
    const Plan p = PLAN;
    const Grid grid = grid_of_windows(&p);
    FOR_EACH_TILE(number, &p, grid) {
        const Tile tile = tile_at(grid, number);
        FOR_RANGE(wz, tile.d, 1) FOR_RANGE(wy, tile.h, 1) FOR_RANGE(wx, tile.w, 1) FOR_EACH_BLOCK(block) {
            const Span d = span_of(&p.d, wz), h = span_of(&p.h, wy), w = span_of(&p.w, wx);
            Folds folds;
            clear(&p, &folds);
            for (int i = 0; i < d.count; i++)
                FOR_EACH_TAP(j, H, h)
                    fold_pixels(&p, &folds, x, tile.plane, d.first + i * D_DILATION, h.first + j * H_DILATION, w, block,
                                j >= h.count - H_STRIDE);
            emit(&p, &folds, x, y, winners, tile.plane, wz, wy, wx, block);
        }
    }
    END_STREAMING();
}

#ifdef RING

// For flat windows that overlap deeply: walks down each column of windows, and keeps every folded row in a ring.
kernel void cpu_channels_ring(Numbers given, global const cell *restrict x, global cell *restrict y,
                              global void *restrict winners) {
    const Plan p = PLAN;
    const Grid grid = grid_of_windows(&p);
    Folds ring[RING];
    FOR_EACH_TILE(number, &p, grid) {
        const Tile tile = tile_at(grid, number);
        const Span d = span_of(&p.d, tile.d.start);
        FOR_EACH_BLOCK(block) FOR_RANGE(wx, tile.w, 1) {
            const Span w = span_of(&p.w, wx);
            int next_row = 0;
            FOR_RANGE(wy, tile.h, 1) {
                const Span h = span_of(&p.h, wy);
                Folds folds;
                for (next_row = GREATER(next_row, p.h.origin + wy * H_STRIDE);
                     h.count && next_row <= h.first + (h.count - 1) * H_DILATION; next_row++) {
                    clear(&p, &folds);
                    if (d.count) fold_pixels(&p, &folds, x, tile.plane, d.first, next_row, w, block, true);
                    FOR_EACH_VECTOR(v) keep(&p, &ring[(uint)next_row % RING], v, settled(&p, fold_at(&p, &folds, v)));
                }
                clear(&p, &folds);
                for (int j = 0; j < h.count; j++) FOR_EACH_VECTOR(v) {
                    const Fold row = fold_at(&p, &ring[(uint)(h.first + j * H_DILATION) % RING], v);
                    keep(&p, &folds, v, append(&p, fold_at(&p, &folds, v), row.value, row.place));
                }
                emit(&p, &folds, x, y, winners, tile.plane, tile.d.start, wy, wx, block);
            }
        }
    }
    END_STREAMING();
}

#endif

#ifdef FLOATING

// Where no single cell wins: each cell gathers from the windows on it.
kernel void cpu_channels_backward(Numbers given, global const cell *restrict x, global const cell *restrict y,
                                  global const cell *restrict dy, global const real *restrict weights,
                                  global cell *restrict dx, global int *restrict has_odd) {
    const Plan p = PLAN;
    const Grid grid = grid_of_cells(&p);
    ivec odd = 0;
    FOR_EACH_TILE(number, &p, grid) {
        const Tile tile = tile_at(grid, number);
        FOR_RANGE(z, tile.d, 1) FOR_RANGE(row, tile.h, 1) FOR_RANGE(column, tile.w, 1) FOR_EACH_BLOCK(block) {
            const coord offset = cell_offset(&p, tile.plane, z, row, column);
            vec values[BLOCK], totals[BLOCK];
            if (gradient_reads_x(&p)) FETCH_AHEAD(x + offset + block, BLOCK * LANES * sizeof(cell));
            FOR_EACH_VECTOR(v) {
                totals[v] = 0;
                values[v] = gradient_reads_x(&p) ? load(x + offset + channel_of(block, v)) : 0;
            }
            FOR_WINDOWS_ON(wz, &p.d, z) FOR_WINDOWS_ON(wy, &p.h, row) FOR_WINDOWS_ON(wx, &p.w, column) {
                const Window window = window_of(span_of(&p.d, wz), span_of(&p.h, wy), span_of(&p.w, wx));
                FOR_EACH_VECTOR(v) {
                    const coord from = window_offset(&p, tile.plane, wz, wy, wx) + channel_of(block, v);
                    const vec share = share_of(&p, &window, load(dy + from));
                    const vec sum = totals[v] + share / weights_from(&p, weights, from);
                    totals[v] = selects(&p) ? (values[v] == load(y + from) ? sum : totals[v]) : sum;
                }
            }
            FOR_EACH_VECTOR(v)
                store_whole(dx + offset + channel_of(block, v), gradient_of(&p, values[v], totals[v], &odd));
        }
    }
    END_STREAMING();
    if (any(odd)) *has_odd = 1;
}

#endif
