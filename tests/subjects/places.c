/* A float kernel that copies x, with the fault that $PLACES_FAULT names. Tests find each line by its comment. */
#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "places.h"
#include "poolcli.h"

#if defined(__SSE__)
#include <xmmintrin.h>
#define LOAD _mm_loadu_ps
#define STORE _mm_storeu_ps
#elif defined(__ARM_NEON)
#include <arm_neon.h>
#define LOAD vld1q_f32
#define STORE vst1q_f32
#else
typedef float Four __attribute__((vector_size(16), aligned(4)));
#define LOAD(from) (*(const Four *)(from))
#define STORE(to, four) (*(Four *)(to) = (four))
#endif

/* Such a function is a frame of its own. Each gives a result that its caller adds to, so no call is a tail call. */
#define APART static __attribute__((noinline)) int

typedef struct { const float *x; float *y; int n; } Work;

static volatile int zero, calls;
static float *volatile kept;

static int is(const char *fault) { return getenv("PLACES_FAULT") && !strcmp(getenv("PLACES_FAULT"), fault); }

APART by_fours(const float *x, float *y, int n) {
    for (int i = 0; i < n; i += 4) {
        STORE(y + i, LOAD(x + i)); /* vectors */
    }
    return zero;
}

APART with_tail(const float *x, float *y, int n) {
    const int status = by_fours(x, y, n / 4 * 4); /* calls by_fours */
    for (int i = n / 4 * 4; i < n; i++) put(y + i, x[i]); /* calls put */
    return status;
}

APART copies(void *to, const void *from, int n) {
    memcpy(to, from, n * sizeof(float)); /* memcpy */
    return zero;
}

APART moves(void *to, const void *from, int n) {
    memmove(to, from, n * sizeof(float)); /* memmove */
    return zero;
}

APART clears(void *to, int n) {
    memset(to, 0, n * sizeof(float)); /* memset */
    return zero;
}

APART sets(volatile float *to, int n) {
    for (int i = 0; i < n; i++) to[i] = 1; /* sets */
    return zero;
}

APART overruns_stack(int n) {
    float row[4];
    return sets(row, n) + (int)row[0];
}

APART recurses(int depth) {
    volatile int own = depth;
    return depth < 0 ? 0 : recurses(depth + 1) + own;
}

static void *evens(void *data) {
    const Work *work = data;
    for (int i = 0; i < work->n; i += 2) work->y[i] = work->x[i]; /* evens */
    return NULL;
}

static void *odds(void *data) {
    const Work *work = data;
    for (int i = 1; i < work->n; i += 2) work->y[i] = work->x[i]; /* odds */
    return NULL;
}

APART in_threads(Work work) {
    pthread_t threads[2];
    pthread_create(&threads[0], NULL, evens, &work);
    pthread_create(&threads[1], NULL, odds, &work);
    return pthread_join(threads[0], NULL) + pthread_join(threads[1], NULL);
}

APART in_parallel(const float *x, volatile float *y, int n, int shift) {
#pragma omp parallel for num_threads(3)
    for (int i = 0; i < n; i++) {
        y[i] = x[i + shift]; /* parallel */
    }
    return zero;
}

APART by_alignment(const float *x, float *y, int n) {
    return ((uintptr_t)y % 64 ? sets(y, n) : copies(y, x, n)) + zero;
}

int pool_forward(const poolcli_case *c, const void *in, void *out) {
    const float *x = in;
    float *y = out;
    const int n = c->batch * c->channels * c->input[0];
    int status = with_tail(x, y, n); /* calls with_tail */
    if (is("vector-reads")) status += by_fours(x + n - 3, y, 1);
    if (is("copies")) status += copies(y, x, n);
    if (is("moves")) status += moves(y, x, n);
    if (is("copies-too-much")) status += copies(kept = malloc(8 * n), x, n + 1);
    if (is("clears-too-much")) status += clears(y, n + 1);
    if (is("writes-after")) status += sets(y, n + 1); /* writes too far */
    if (is("writes-before")) status += sets(y - 1, 1);
    if (is("writes-far")) status += sets(y + 100000, 1);
    if (is("writes-wild")) status += sets(y - 8000000, 1);
    if (is("changes-x")) status += sets((float *)x, 1);
    if (is("overruns-heap")) status += sets(kept = malloc(4 * n), n + 1), free(kept);
    if (is("overruns-kept-block")) status += sets(kept = kept ? kept : malloc(4 * n), n + 1);
    if (is("overruns-large-block")) status += sets(kept = malloc(1 << 20), 1 << 30);
    if (is("overruns-stack")) status += overruns_stack(4 * n);
    if (is("null")) status += sets(kept, 1);
    if (is("divides")) status += n / zero; /* divides */
    if (is("aborts")) abort(); /* aborts */
    if (is("asserts")) assert(zero); /* asserts */
    if (is("exits")) exit(0); /* exits */
    if (is("recurses")) status += recurses(0);
    if (is("returns")) return 5;
    if (is("threads")) status += in_threads((Work){x, y, n});
    if (is("parallel")) status += in_parallel(x, y, n, 0);
    if (is("parallel-reads")) status += in_parallel(x, y, n, n);
    if (is("counts")) y[0] = ++calls;
    if (is("by-alignment")) status += by_alignment(x, y, n);
    return status + zero;
}

/* It leaves out the last element. */
int pool_backward(const poolcli_case *c, const void *x, const void *dy, void *out) {
    volatile float *dx = out;
    const int n = c->batch * c->channels * c->input[0];
    const int status = clears(out, n - 1);
    for (int i = 1; i < n - 1; i++) {
        dx[i] += ((const float *)dy)[i]; /* accumulates */
    }
    return status + zero;
}
