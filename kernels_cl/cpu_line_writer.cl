// How the tiled CPU kernels write their results: they seek to where a row belongs, put its vectors, and flush at last.
//
// A row's last vector may be partial. Results that stay in the caches are stored whole all the same, as far as the
// work item's own memory goes, and the next row overwrites the spare lanes.
//
// Non-temporal stores only pay for whole, aligned cache lines. So for those, vectors are put into a small buffer, which
// mirrors memory from the start of a line. The buffer is written out when it is full, at a seek to elsewhere, and at
// the flush. Say 40 floats are put at byte 56 of a line. The first 2 go out one by one, the next 32 as two whole lines,
// and the last 6 one by one. No byte outside what was put is ever written, so work items can share a line.

// Stores a vector without a buffer, which suits vectors that are aligned whenever their tensor is.
// Without `volatile`, the compiler would merge the last two branches into one plain store.
INLINE void store_vector(global cell *to, vec value) {
    if (!NONTEMPORAL) store(to, value);
    else if ((size_t)to % sizeof(cells) == 0) STORE_ALIGNED(cells, to, narrow(value));
    else *(global volatile stored_cells *)to = narrow(value);
}

#if NONTEMPORAL

// A vector that is put near the buffer's end spills into the lines after it.
#define LINE 64
#define BUFFER_LINES 16
#define SPILL_LINES CEIL_DIV(LANES * (int)GREATER(sizeof(cell), WINNERS ? sizeof(WINNER) : 1), LINE)

// A partial line is written in fragments, which are no larger than a cell or a winner.
#if CELL_BYTES < 4
typedef cell fragment;
#else
typedef uint fragment;
#endif

// The alignment keeps it within one page. A store across two would halve the speed, wherever the stack happened to lie.
typedef struct __attribute__((aligned(2048))) { uint16 lines[BUFFER_LINES + SPILL_LINES]; } LineBuffer;

// The buffer's bytes from `start` to before `stop` belong at the same offsets from `to`, which is the start of a line.
typedef struct { LineBuffer *buffer; size_t to; int start, stop; } LineWriter;

INLINE void write_out(const LineWriter *writer, int stop) {
    NO_UNROLL for (int at = writer->start; at < stop;) {
        if (at % LINE == 0 && at + LINE <= stop) {
            STORE_ALIGNED(uint16, writer->to + at, writer->buffer->lines[at / LINE]);
            at += LINE;
        } else {
            *(global fragment *)(writer->to + at) = *(fragment *)((uchar *)writer->buffer + at);
            at += sizeof(fragment);
        }
    }
}

INLINE void flush(const LineWriter *writer) { write_out(writer, writer->stop); }

// Says where the next vector belongs, and where the work item's own memory ends.
INLINE void seek(LineWriter *writer, global void *to, global void *end) {
    if (__builtin_expect((size_t)to == writer->to + writer->stop, 1)) return;
    flush(writer);
    writer->start = writer->stop = (size_t)to % LINE;
    writer->to = (size_t)to - writer->start;
}

INLINE void advance(LineWriter *writer, int bytes) {
    writer->stop += bytes;
    if (__builtin_expect(writer->stop < BUFFER_LINES * LINE, 1)) return;
    uint16 *lines = writer->buffer->lines;
    if (writer->start) write_out(writer, BUFFER_LINES * LINE);
    else UNROLL for (int at = 0; at < BUFFER_LINES; at++) STORE_ALIGNED(uint16, writer->to + at * LINE, lines[at]);
    UNROLL for (int at = 0; at < SPILL_LINES; at++) lines[at] = lines[BUFFER_LINES + at];
    *writer = (LineWriter){writer->buffer, writer->to + BUFFER_LINES * LINE, 0, writer->stop - BUFFER_LINES * LINE};
}

// Only the first `lanes` of the vector count. The next one overwrites the others.
INLINE void put_cells(LineWriter *writer, vec value, int lanes) {
    *(stored_cells *)((uchar *)writer->buffer + writer->stop) = narrow(value);
    advance(writer, lanes * sizeof(cell));
}

INLINE void put_winners(LineWriter *writer, stored_winners winners, int lanes) {
    *(stored_winners *)((uchar *)writer->buffer + writer->stop) = winners;
    advance(writer, lanes * sizeof(WINNER));
}

#else

typedef char LineBuffer;
typedef struct { LineBuffer *buffer; global uchar *to, *end; } LineWriter;

INLINE void flush(const LineWriter *writer) {}

INLINE void seek(LineWriter *writer, global void *to, global void *end) {
    writer->to = to;
    writer->end = end;
}

INLINE bool has_room(const LineWriter *writer, global void *until, int lanes) {
    return __builtin_expect(lanes == LANES || (global uchar *)until <= writer->end, 1);
}

INLINE void put_cells(LineWriter *writer, vec value, int lanes) {
    stored_cells some = narrow(value);
    global cell *to = (global cell *)writer->to;
    STORE_SOME(stored_cells, to, some, has_room(writer, to + LANES, lanes) ? LANES : lanes);
    writer->to += lanes * sizeof(cell);
}

INLINE void put_winners(LineWriter *writer, stored_winners winners, int lanes) {
    global WINNER *to = (global WINNER *)writer->to;
    STORE_SOME(stored_winners, to, winners, has_room(writer, to + LANES, lanes) ? LANES : lanes);
    writer->to += lanes * sizeof(WINNER);
}

#endif
