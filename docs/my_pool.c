/* 2-D average pooling as PyTorch does it, with one bug, and without a thought for other types. */
#include "poolcli.h"

static int lesser(int a, int b) { return a < b ? a : b; }

int pool_forward(const poolcli_case *c, const void *input, void *output) {
    if (c->kind != POOLCLI_AVG || c->dims != 2) return POOLCLI_UNSUPPORTED;
    const int height = c->input[0], width = c->input[1];
    const float *x = input;
    float *y = output;
    for (int plane = 0; plane < c->batch * c->channels; plane++, x += height * width)
        for (int row = 0; row < c->output[0]; row++)
            for (int column = 0; column < c->output[1]; column++) {
                const int top = row * c->stride[0] - c->pad_lo[0], left = column * c->stride[1] - c->pad_lo[1];
                const int bottom = lesser(top + c->kernel[0], height + c->pad_hi[0]);
                const int right = lesser(left + c->kernel[1], width + c->pad_hi[1]);
                float sum = 0;
                int real_cells = 0;
                for (int i = top < 0 ? 0 : top; i < lesser(bottom, height); i++)
                    for (int j = left < 0 ? 0 : left; j < lesser(right, width); j++, real_cells++)
                        sum += x[i * width + j];
                const int padded_cells = c->kernel[0] * c->kernel[1];
                *y++ = sum / (c->count_include_pad ? padded_cells : real_cells);
            }
    return 0;
}
