/* For each output, `low` and `high` are the ends of what is right. Both NaN: it must be NaN. Reversed: it is free. */
typedef struct { poolcli_case c; const void *x; const poolcli_bits *low, *high; uint32_t outputs; } poolcli_vector;

POOLCLI_VECTORS

/* After poolcli_selftest: the number of the first wrong case, or -1. */
int poolcli_first_wrong = -1;

/* Bit patterns in the order of their values, so that no floating-point unit is needed. Every NaN comes last. */
static poolcli_bits poolcli_rank(poolcli_bits bits) {
    const poolcli_bits sign = (poolcli_bits)((poolcli_bits)1 << (8 * sizeof bits - 1));
    const poolcli_bits size = (poolcli_bits)(bits & (sign - 1));
#ifdef POOLCLI_INFINITY
    if (size > POOLCLI_INFINITY) return (poolcli_bits)-1;
    return (poolcli_bits)(bits & sign ? sign - size : sign + size);
#else
    return POOLCLI_SIGNED ? (poolcli_bits)(bits & sign ? size : sign + size) : bits;
#endif
}

/* Calls pool_forward on each case. Gives how many were wrong, or -1 if none was supported. */
int poolcli_selftest(void);
int poolcli_selftest(void) {
    enum { GUARD = 8 };
    static union { poolcli_bits bits[POOLCLI_MOST_OUTPUTS + GUARD]; poolcli_value values[POOLCLI_MOST_OUTPUTS]; } y;
    const poolcli_bits poison = (poolcli_bits)0x7B7B7B7B7B7B7B7Bu;
    int wrong = 0, supported = 0;
    poolcli_first_wrong = -1;
    for (size_t number = 0; number < sizeof poolcli_vectors / sizeof *poolcli_vectors; number++) {
        const poolcli_vector *v = &poolcli_vectors[number];
        for (uint32_t at = 0; at < v->outputs + GUARD; at++) ((volatile poolcli_bits *)y.bits)[at] = poison;
        const int status = pool_forward(&v->c, v->x, &y);
        if (status == POOLCLI_UNSUPPORTED) continue;
        int is_right = status == 0;
        for (uint32_t at = 0; at < v->outputs; at++) {
            const poolcli_bits low = poolcli_rank(v->low[at]), high = poolcli_rank(v->high[at]);
            const poolcli_bits found = poolcli_rank(y.bits[at]);
            if (low <= high && (found < low || found > high)) is_right = 0;
        }
        for (uint32_t at = v->outputs; at < v->outputs + GUARD; at++)
            if (y.bits[at] != poison) is_right = 0;
        supported++;
        if (!is_right && !wrong++) poolcli_first_wrong = (int)number;
    }
    return supported ? wrong : -1;
}
