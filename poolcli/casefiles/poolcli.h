/* poolcli.h: how poolcli calls a pooling kernel. Define pool_forward, and the other functions if you have them. */
#ifndef POOLCLI_H
#define POOLCLI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { POOLCLI_MAX, POOLCLI_MIN, POOLCLI_AVG, POOLCLI_SUM, POOLCLI_LP };
enum {
    POOLCLI_FLOAT32, POOLCLI_INT8, POOLCLI_UINT8, POOLCLI_INT16, POOLCLI_UINT16, POOLCLI_INT32, POOLCLI_UINT32,
    POOLCLI_INT64, POOLCLI_UINT64, POOLCLI_FLOAT64, POOLCLI_FLOAT16, POOLCLI_BFLOAT16
};
enum { POOLCLI_UNSUPPORTED = 77 };

/* Tensors are dense: batch, channels, then the pooled axes; or with channels_last, the channels at the end.
   Later releases only append fields. */
typedef struct {
    int32_t kind, dtype, dims, channels_last, batch, channels;
    /* The first `dims` entries count, outermost axis first. Window i starts at i * stride - pad_lo.
       On an adaptive axis it runs from floor(i * input / output) to before ceil((i + 1) * input / output). */
    int32_t input[3], output[3], kernel[3], stride[3], dilation[3], pad_lo[3], pad_hi[3], adaptive[3];
    int32_t ceil_mode, count_include_pad, divisor; /* divisor is 0 unless it is fixed */
    int32_t zero_point, output_zero_point;
    double scale, output_scale, clamp_low, clamp_high, power; /* without a clamp: the dtype's range */
} poolcli_case;

/* Each gives 0, or POOLCLI_UNSUPPORTED. Outputs arrive full of junk, dx too. */
int pool_forward(const poolcli_case *c, const void *x, void *y);
int pool_backward(const poolcli_case *c, const void *x, const void *dy, void *dx); /* only with --backward */
int pool_indices(const poolcli_case *c, const void *x, int64_t *indices);          /* judged if it is there */

#ifdef __cplusplus
}
#endif

#endif
