// How the tiled CPU kernels write their results, in the whole lines that streaming needs.

// For vectors that are aligned if their tensor is. Without `volatile`, the compiler makes one plain store of the two.
INLINE void store_whole(global cell *to, vec value) {
    if (!STREAMS) store(to, value);
    else if ((size_t)to % sizeof(cells) == 0) STORE_ALIGNED(cells, to, narrow(value));
    else *(global volatile stored_cells *)to = narrow(value);
}

// An outlet collects vectors of any alignment, of which only the first few lanes may count, and passes on lines.
#define LINE 64
#define OUTLET_LINES 16
#define SPILL_LINES CEIL_DIV(LANES * (int)GREATER(sizeof(cell), WINNERS ? sizeof(WINNER) : 1), LINE)

// What parts of lines go out in: no larger than a cell or a winner.
#if CELL_BYTES < 4
typedef cell crumb;
#else
typedef uint crumb;
#endif

typedef struct { uint16 lines[OUTLET_LINES + SPILL_LINES]; } Basin;

// The basin's bytes from `start` to before `stop` belong as far after `to`, which is the start of a line.
typedef struct { Basin *basin; size_t to; int start, stop; } Outlet;

INLINE void pour(const Outlet *outlet, int stop) {
    NO_UNROLL for (int at = outlet->start; at < stop;) {
        if (at % LINE == 0 && at + LINE <= stop) {
            STORE_ALIGNED(uint16, outlet->to + at, outlet->basin->lines[at / LINE]);
            at += LINE;
        } else {
            *(global crumb *)(outlet->to + at) = *(crumb *)((uchar *)outlet->basin + at);
            at += sizeof(crumb);
        }
    }
}

INLINE void flush(const Outlet *outlet) { pour(outlet, outlet->stop); }

// Says where the next vector belongs.
INLINE void aim(Outlet *outlet, global void *to) {
    if (__builtin_expect((size_t)to == outlet->to + outlet->stop, 1)) return;
    flush(outlet);
    outlet->start = outlet->stop = (size_t)to % LINE;
    outlet->to = (size_t)to - outlet->start;
}

INLINE void advance(Outlet *outlet, int bytes) {
    outlet->stop += bytes;
    if (__builtin_expect(outlet->stop < OUTLET_LINES * LINE, 1)) return;
    uint16 *lines = outlet->basin->lines;
    if (outlet->start) pour(outlet, OUTLET_LINES * LINE);
    else UNROLL for (int at = 0; at < OUTLET_LINES; at++) STORE_ALIGNED(uint16, outlet->to + at * LINE, lines[at]);
    UNROLL for (int at = 0; at < SPILL_LINES; at++) lines[at] = lines[OUTLET_LINES + at];
    *outlet = (Outlet){outlet->basin, outlet->to + OUTLET_LINES * LINE, 0, outlet->stop - OUTLET_LINES * LINE};
}

INLINE void put_cells(Outlet *outlet, vec value, int lanes) {
    *(stored_cells *)((uchar *)outlet->basin + outlet->stop) = narrow(value);
    advance(outlet, lanes * sizeof(cell));
}

INLINE void put_winners(Outlet *outlet, stored_winners winners, int lanes) {
    *(stored_winners *)((uchar *)outlet->basin + outlet->stop) = winners;
    advance(outlet, lanes * sizeof(WINNER));
}
