// Prefetches, clearing and non-temporal stores for the CPU kernels. Simulators have none of them, and get plain code.

// This prefetches into the second-level cache, which can wait for more lines at once than the first.
#if defined(__x86_64__) || defined(__aarch64__)
#define PREFETCH_LINE(at) __builtin_prefetch((const void *)(size_t)(at), 0, 2)
#else
#define PREFETCH_LINE(at) (void)(at)
#endif

// The C library clears whole lines without first reading them.
#if defined(__x86_64__) || defined(__aarch64__)
#define CLEAR(to, count) __builtin_memset((void *)(size_t)(to), 0, (count) * sizeof *(to))
#else
#define CLEAR(to, count) for (long cleared = 0; cleared < (count); cleared++) (to)[cleared] = 0
#endif

// ROW_STEP is the distance in bytes from the rows under one row of windows to those under the next.
#if ROW_STEP > 16384
#define AHEAD_BYTES ROW_STEP
#else
#define AHEAD_BYTES 16384
#endif

// Processors do not prefetch across pages, nor follow two rows of one page at once.
// This is a macro because a function would be optimised before `bytes` is known, and stay a loop.
#define PREFETCH_AHEAD(from, bytes) \
    _Pragma("unroll") for (int line = 0; line < (bytes); line += 64) PREFETCH_LINE((size_t)(from) + AHEAD_BYTES + line)

// The host sets NONTEMPORAL for a result that outgrows the caches. Such stores go past them, and do not first read the
// lines that they replace. A kernel must end with STORE_FENCE.
#if NONTEMPORAL && defined(__x86_64__)
#define STORE_ALIGNED(type, to, vector) __builtin_nontemporal_store((type)(vector), (global type *)(to))
#define STORE_FENCE() __builtin_ia32_sfence()
#else
#define STORE_ALIGNED(type, to, vector) (*(global type *)(to) = (vector))
#define STORE_FENCE()
#endif
