// What CPU kernels tell the processor about memory. Simulators have no such instructions.

// Into the second-level cache, which can wait for more lines at once than the first.
#if defined(__x86_64__) || defined(__aarch64__)
#define FETCH_LINE(at) __builtin_prefetch((const void *)(size_t)(at), 0, 2)
#else
#define FETCH_LINE(at) (void)(at)
#endif

#if ROW_STEP > 16384  // the bytes from rows that are read side by side to the next ones
#define AHEAD_BYTES ROW_STEP
#else
#define AHEAD_BYTES 16384
#endif

// Processors do not look ahead across pages, nor follow two rows of one page at once.
// As a function, this would be judged before its size is known, and stay a loop.
#define FETCH_AHEAD(from, bytes) \
    _Pragma("unroll") for (int line = 0; line < (bytes); line += 64) FETCH_LINE((size_t)(from) + AHEAD_BYTES + line)

// A result that outgrows the caches STREAMS past them, which spares reading what it is about to replace.
#if STREAMS && defined(__x86_64__)
#define STORE_ALIGNED(type, to, vector) __builtin_nontemporal_store((type)(vector), (global type *)(to))
#define END_STREAMING() __builtin_ia32_sfence()
#else
#define STORE_ALIGNED(type, to, vector) (*(global type *)(to) = (vector))
#define END_STREAMING()
#endif
