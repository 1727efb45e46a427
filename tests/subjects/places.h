/* Part of places.c. */
static inline __attribute__((always_inline)) void put(volatile float *to, float value) {
    *to = value; /* inlined store */
}
