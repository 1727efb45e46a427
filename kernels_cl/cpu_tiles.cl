// How the tiled CPU kernels divide their work. A tile is a box of TILE_D x TILE_H x TILE_W windows (forward) or cells
// (backward) in one plane, with all their channels. Each work item walks an equal share of the tiles, in order.

typedef struct { coord plane; Range d, h, w; } Tile;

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

// Loops over the real cells of a span on axis A. PoCL unrolls no loop unless told to.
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
