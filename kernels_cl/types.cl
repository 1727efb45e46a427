// Element types and vectors. Every program starts with this file, plan.cl, power.cl, requantise.cl, rules.cl
// and indices.cl.
//
// The host defines:
//   CELL     the type in memory (ushort for float16 and bfloat16, with FLOAT16 or BFLOAT16 set)
//   REAL     the type computed in, and INTEGER, the signed integer of its width but at least an int
//   SIGNED_REAL  the signed integer of exactly its width
//   CELL_BYTES and REAL_BYTES  their sizes
//   COORD    int where every offset and coordinate is known to fit, else long
//   LANES    the vector width; with 1, `vec` is a scalar and the same code serves

#ifdef FLOAT64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#pragma OPENCL FP_CONTRACT OFF

#ifndef INLINE
#define INLINE static inline __attribute__((always_inline))
#endif
// For long code. A build for any shape cannot drop the branches that a job does not need, and would take five times as
// long if it had a copy of them wherever they are used.
#if ANY_SHAPE && LANES > 1
#define OUTLINED static __attribute__((noinline))
#else
#define OUTLINED INLINE
#endif
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("nounroll")
#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#if LANES == 1
#define WIDE(name) name
#else
#define WIDE(name) JOIN(name, LANES)
#endif
#if LANES > 16  // Narrow integers need longer vectors than OpenCL has. Clang provides them.
#define VECTOR_OF(type) typedef type WIDE(type) __attribute__((ext_vector_type(LANES)));
VECTOR_OF(char) VECTOR_OF(uchar) VECTOR_OF(short) VECTOR_OF(ushort) VECTOR_OF(int) VECTOR_OF(uint)
VECTOR_OF(long) VECTOR_OF(ulong) VECTOR_OF(float)
#define CONVERT(type, value) __builtin_convertvector(value, WIDE(type))
#define AS(type, value) __builtin_astype(value, WIDE(type))
#else
#define CONVERT(type, value) JOIN(convert_, WIDE(type))(value)
#define AS(type, value) JOIN(as_, WIDE(type))(value)
#endif

// Comparing vecs gives a mask of their own width, which may be narrower than an ivec. WIDEN_MASK makes an ivec of such
// a mask, and SELECT chooses between two vecs by an ivec.
#define WIDEN_MASK(comparison) CONVERT(INTEGER, comparison)
#define SELECT(condition, a, b) (CONVERT(SIGNED_REAL, condition) ? (a) : (b))

typedef CELL cell;
typedef REAL real;
typedef COORD coord;
typedef JOIN(u, COORD) ucoord;
typedef WIDE(CELL) cells;
typedef WIDE(REAL) vec;
typedef WIDE(INTEGER) ivec;
typedef WIDE(long) lvec;

// Under-aligned vector types are a Clang extension, and up to three times as fast as vloadn on PoCL.
// Without UNALIGNED the host promises that every vector access is aligned.
#ifdef UNALIGNED
#define ACCESS(type) WIDE(type) __attribute__((aligned(sizeof(type))))
#else
#define ACCESS(type) WIDE(type)
#endif
typedef ACCESS(CELL) stored_cells;
typedef ACCESS(REAL) stored_reals;
typedef ACCESS(int) stored_ints;
typedef ACCESS(long) stored_longs;

#if defined(FLOAT16)

INLINE real load_one(global const cell *from) { return vload_half(0, (global const half *)from); }
#if defined(__F16C__) && LANES >= 4  // PoCL's vector loads and stores of half are several times slower
typedef __fp16 halves __attribute__((ext_vector_type(LANES)));
INLINE vec widen(cells bits) {
    vec value = __builtin_convertvector(__builtin_astype(bits, halves), vec);
#if LANES <= 8 || defined(__AVX512F__)
    __asm__("" : "+v"(value));  // Else the compiler compares and shuffles the halves themselves, one by one.
#endif
    return value;
}
INLINE cells narrow(vec value) { return __builtin_astype(__builtin_convertvector(value, halves), cells); }
#else
INLINE vec widen(cells bits) { return WIDE(vload_half)(0, (private const half *)&bits); }
INLINE cells narrow(vec value) {
    cells bits;
    WIDE(vstore_half)(value, 0, (private half *)&bits);
    return bits;
}
#endif

#elif defined(BFLOAT16)

INLINE real load_one(global const cell *from) { return as_float((uint)*from << 16); }
INLINE vec widen(cells bits) { return AS(float, CONVERT(uint, bits) << 16); }
INLINE cells narrow(vec value) {
    const WIDE(uint) bits = AS(uint, value);
    const WIDE(uint) nearest_even = (bits + 0x7FFFu + ((bits >> 16) & 1u)) >> 16;
    return CONVERT(ushort, value != value ? (WIDE(uint))0x7FC0u : nearest_even);
}

#else

INLINE real load_one(global const cell *from) { return *from; }
INLINE vec widen(cells value) { return CONVERT(REAL, value); }
INLINE cells narrow(vec value) { return CONVERT(CELL, value); }

#endif

INLINE vec load(global const cell *from) { return widen(*(global const stored_cells *)from); }
INLINE void store(global cell *to, vec value) { *(global stored_cells *)to = narrow(value); }

// Expands to f(0, argument), f(1, argument) and so on, once for each lane.
#define EACH_LANE(f, argument) JOIN(LANES_, LANES)(f, 0, argument)
#define LANES_1(f, n, a) f(n, a)
#define LANES_2(f, n, a) LANES_1(f, n, a), LANES_1(f, n + 1, a)
#define LANES_4(f, n, a) LANES_2(f, n, a), LANES_2(f, n + 2, a)
#define LANES_8(f, n, a) LANES_4(f, n, a), LANES_4(f, n + 4, a)
#define LANES_16(f, n, a) LANES_8(f, n, a), LANES_8(f, n + 8, a)
#define LANES_32(f, n, a) LANES_16(f, n, a), LANES_16(f, n + 16, a)
#define LANES_64(f, n, a) LANES_32(f, n, a), LANES_32(f, n + 32, a)

#define PLUS(a, b) (a + b)
INLINE ivec lane_numbers(void) { return (ivec)(EACH_LANE(PLUS, 0)); }

// Vector units cannot divide integers, so these go lane by lane unless the divisor is a constant.
OUTLINED ivec over(ivec number, int by) { return number / by; }
OUTLINED lvec long_over(lvec number, long by) { return number / by; }
INLINE lvec long_modulo(lvec number, long by) { return number - long_over(number, by) * by; }

// Divides numbers from 0 to `most`; any other gives garbage. Small ones can be multiplied by a reciprocal instead.
INLINE ivec quotient(ivec number, int by, long most) {
#if LANES > 1 && ANY_SHAPE
    if (most < 1 << 21)
        return CONVERT(INTEGER, CONVERT(int, (CONVERT(float, CONVERT(int, number)) + 0.5f) * (1.0f / by)));
    return over(number, by);
#elif LANES > 1
    // The product's length in bits. On some processors PoCL leaves clz as a call, which hides that this is a constant.
    const int shift = (as_int((float)(most * by)) >> 23) - 126;
    if (by & (by - 1) && most < 1 << 15)
        return CONVERT(INTEGER, CONVERT(uint, number) * (uint)(((1L << shift) + by - 1) / by) >> shift);
    if (by & (by - 1) && most < 1 << 21)
        return CONVERT(INTEGER, CONVERT(int, (CONVERT(float, CONVERT(int, number)) + 0.5f) * (1.0f / by)));
#endif
    return CONVERT(INTEGER, CONVERT(uint, number) / (uint)by);
}

// Whether 0 <= number < stop, for a stop that is not negative.
INLINE ivec is_below(ivec number, ivec stop) { return AS(JOIN(u, INTEGER), number) < AS(JOIN(u, INTEGER), stop); }

// A scalar condition as a mask, which is true with all bits set.
INLINE ivec mask_of(bool condition) { return (ivec)(condition ? -1 : 0); }

#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define FLOOR_DIV(a, b) (((a) - ((a) < 0 ? (b) - 1 : 0)) / (b))
