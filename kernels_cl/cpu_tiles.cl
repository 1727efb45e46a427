// What the CPU kernels share. A work item is a thread's turn: it walks a run of tiles, which are boxes of
// TILE_D x TILE_H x TILE_W windows (forward) or cells (backward) with all their channels.
// Subscripting a vector is a Clang extension; in unrolled loops it compiles to shuffles.

typedef struct { coord plane; Range d, h, w; } Tile;
typedef struct { int depth, height, width; } Grid;

INLINE Grid grid_of_windows(const Plan *p) { return (Grid){p->d.windows, p->h.windows, p->w.windows}; }
INLINE Grid grid_of_cells(const Plan *p) { return (Grid){p->d.cells, p->h.cells, p->w.cells}; }

INLINE Range tile_range(int number, int length, int limit) {
    return length >= limit ? (Range){0, limit} : (Range){number * length, LESSER((number + 1) * length, limit)};
}

INLINE Tile tile_at(Grid grid, coord number) {
    const Position at = position_of(number, CEIL_DIV(grid.depth, TILE_D), CEIL_DIV(grid.height, TILE_H),
                                    CEIL_DIV(grid.width, TILE_W), 1);
    return (Tile){at.plane, tile_range(at.z, TILE_D, grid.depth), tile_range(at.y, TILE_H, grid.height),
                  tile_range(at.x, TILE_W, grid.width)};
}

// The first tile of this work item, or with `later` = 1 of the next.
INLINE coord first_tile(const Plan *p, Grid grid, int later) {
    const coord tiles = p->planes * CEIL_DIV(grid.depth, TILE_D) * CEIL_DIV(grid.height, TILE_H) *
                        CEIL_DIV(grid.width, TILE_W);
    return tiles * (get_global_id(0) + later) / get_global_size(0);
}

#define FOR_EACH_TILE(number, p, grid) \
    for (coord number = first_tile(p, grid, 0), stop = first_tile(p, grid, 1); number < stop; number++)
#define FOR_RANGE(at, range, step) for (int at = (range).start; at < (range).stop; at += (step))

// Lane n is lane `from(n, argument)` of the two vectors, which must be a constant.
#define SHUFFLE(a, b, from, argument) __builtin_shufflevector(a, b, EACH_LANE(from, argument))

// Lane n is lane `from[n] % LANES` of the table. The compiler finds the instruction for that only at times.
INLINE vec looked_up(vec table, ivec from) {
#if REAL_BYTES == 4 && LANES == 16 && defined(__AVX512F__)
    return AS(REAL, __builtin_ia32_permvarsi512(AS(int, table), from));
#elif REAL_BYTES == 4 && LANES == 8 && defined(__AVX2__)
    return AS(REAL, __builtin_ia32_permvarsi256(AS(int, table), from));
#else
    return __builtin_shufflevector(table, from);
#endif
}

// These move min(room, LANES) elements of any type.
#define LOAD_SOME(type, vector, from, room)                                             \
    if ((room) >= LANES) vector = *(global const type *)(from);               \
    else NO_UNROLL for (int lane = 0; lane < (room); lane++) vector[lane] = (from)[lane]

#define STORE_SOME(type, to, vector, room)                                              \
    if ((room) >= LANES) *(global type *)(to) = vector;                       \
    else NO_UNROLL for (int lane = 0; lane < (room); lane++) (to)[lane] = vector[lane]

INLINE vec load_some(global const cell *from, coord room) {
    stored_cells some = 0;
    LOAD_SOME(stored_cells, some, from, room);
    return widen(some);
}

INLINE void store_some(global cell *to, vec value, coord room) {
    stored_cells some = narrow(value);
    STORE_SOME(stored_cells, to, some, room);
}

// What forward leaves beside its outputs.
#if WINNERS == WINNERS_INDICES
#define WINNER long
#define WINNERS_OF(p, window, base, result) index_of(p, window, base, (result).place)
#elif WINNERS == WINNERS_WEIGHTS
#define WINNER REAL
#define WINNERS_OF(p, window, base, result) (result).aside
#else
#define WINNER int
#define WINNERS_OF(p, window, base, result) CONVERT(int, (result).place)
#endif
typedef ACCESS(WINNER) stored_winners;

// Stores the outputs and winners of windows that lie side by side in memory.
INLINE void store_outputs(const Plan *p, global cell *y, global WINNER *winners, coord offset, coord room,
                          const Window *window, lvec base, Fold result) {
    store_some(y + offset, result.value, room);
    stored_winners some = WINNERS_OF(p, window, base, result);
    if (WINNERS) { STORE_SOME(stored_winners, winners + offset, some, room); }
}

#ifdef FLOATING

// The weights of windows from `offset`, which may lie up to a vector outside the tensor.
INLINE vec weights_from(const Plan *p, global const real *weights, coord offset) {
    if (p->winners != WINNERS_WEIGHTS) return (vec)1;
    if (offset >= 0 && offset + LANES <= window_count(p)) return *(global const stored_reals *)(weights + offset);
    vec some;
    NO_UNROLL for (int lane = 0; lane < LANES; lane++)
        some[lane] = weights[LESSER(GREATER(offset + lane, 0), window_count(p) - 1)];
    return some;
}

#endif

// span_of for a vector of windows.
INLINE Spans spans_at(const Axis *a, ivec window) {
    if (!a->adaptive) {
        const ivec start = (int)a->origin + window * a->stride, skipped = TAPS_BEFORE(a, start, 0);
        return (Spans){start + skipped * a->dilation, TAPS_BEFORE(a, start, a->cells) - skipped,
                       TAPS_BEFORE(a, start, (int)a->padding_end), (ivec)a->kernel_size,
                       (window < (int)a->rim_end) | (window >= (int)a->rim_start)};
    }
    const long most = (a->out + LANES + 1) * (a->size + 1);
    ivec starts, counts;
    if (most < INT_MAX) {
        const ivec scaled = (window + (int)a->first_window) * (int)a->size, start = quotient(scaled, a->out, most);
        starts = start - (int)a->first_cell;
        counts = quotient(scaled + (int)(a->size + a->out - 1), a->out, most) - start;
    } else for (int lane = 0; lane < LANES; lane++) {
        const Span span = span_of(a, window[lane]);
        starts[lane] = span.first;
        counts[lane] = span.count;
    }
    return (Spans){starts, counts, counts, counts, (ivec)0};
}

// Along a row, a vector holds as many whole PIXELS as fit. With one channel, each lane is a pixel.
#define PIXELS (LANES / CHANNELS)
#define PIXEL_OF(lane) LESSER((lane) / CHANNELS, PIXELS - 1)
#define CHANNEL_OF(lane) ((lane) % CHANNELS)
#define LANE_PIXELS PIXEL_OF(lane_numbers())
#define LANE_CHANNELS CHANNEL_OF(lane_numbers())

// Where LANES outputs that follow one another in memory lie. `in_sample` is the plane's number in its sample.
typedef struct { ivec plane, z, y, x, channel; lvec in_sample; } Lanes;

INLINE Lanes lanes_below(const Plan *p, int first, long most) {
    const ivec at = first + lane_numbers(), pixel = quotient(at, p->channels, most);
    const ivec row = quotient(pixel, p->w.windows, most), slice = quotient(row, p->h.windows, most);
    const ivec plane = quotient(slice, p->d.windows, most);
    return (Lanes){plane, slice - plane * p->d.windows, row - slice * p->h.windows, pixel - row * p->w.windows,
                   at - pixel * p->channels, (p->first_plane + CONVERT(long, plane)) % p->planes_per_sample};
}

INLINE Lanes lanes_from(const Plan *p, coord first) { return lanes_below(p, first, INT_MAX); }

// One column of a long addition: takes the last digit off `step`. The carry is a mask.
INLINE ivec next_digit(ivec digit, int radix, int *step, ivec *carry) {
    if (radix == 1) return (ivec)0;
    const ivec sum = digit + *step % radix - *carry;
    *step /= radix;
    *carry = sum >= radix;
    return *carry ? sum - radix : sum;
}

INLINE Lanes next_lanes(const Plan *p, Lanes at) {
    int step = LANES;
    ivec carry = 0;
    at.channel = next_digit(at.channel, p->channels, &step, &carry);
    at.x = next_digit(at.x, p->w.windows, &step, &carry);
    at.y = next_digit(at.y, p->h.windows, &step, &carry);
    at.z = next_digit(at.z, p->d.windows, &step, &carry);
    at.plane += step - carry;
    at.in_sample += step % p->planes_per_sample - CONVERT(long, carry);
    at.in_sample = at.in_sample >= p->planes_per_sample ? at.in_sample - p->planes_per_sample : at.in_sample;
    return at;
}

INLINE lvec index_base_of(const Plan *p, Lanes at) {
    return index_base_in(p, p->first_plane + CONVERT(long, at.plane), at.in_sample, at.channel);
}

INLINE Window windows_of(const Plan *p, Lanes at) {
    return (Window){spans_at(&p->d, at.z), spans_at(&p->h, at.y), spans_at(&p->w, at.x)};
}

// Finishes the folds of such outputs, and stores min(room, LANES) of them.
INLINE void finish_lanes(const Plan *p, global const cell *x, global cell *y, global void *winners, coord offset,
                         coord room, Lanes at, Fold fold) {
    const Window w = windows_of(p, at);
    const ivec is_void = is_empty(&w);
    cells first = 0;
    if (needs_first_cell(p)) NO_UNROLL for (int lane = 0; lane < LESSER(room, LANES); lane++)
        if (!is_void[lane])
            first[lane] = x[cell_offset(p, at.plane[lane], w.d.first[lane], w.h.first[lane], w.w.first[lane]) +
                            at.channel[lane]];
    store_outputs(p, y, winners, offset, room, &w, index_base_of(p, at), finish(p, &w, fold, widen(first)));
}

// Over the real cells of a span on axis A. PoCL unrolls no loop unless told to.
#if FEW_TAPS
#define FOR_EACH_TAP(tap, A, span) UNROLL for (int tap = 0; tap < A##_KERNEL; tap++) if (tap < (span).count)
#else
#define FOR_EACH_TAP(tap, A, span) for (int tap = 0; tap < (span).count; tap++)
#endif

// A short row is unrolled, which turns its edge masks into constants.
#if SHORT_ROWS
#define UNROLL_ROW UNROLL
#else
#define UNROLL_ROW NO_UNROLL
#endif
