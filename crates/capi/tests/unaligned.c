// A model's tensors at every address that a mapped safetensors file can give them.
#include <stdio.h>

#include "check.h"

enum { N = 4, K = 64 };

static spinpark_pool *pool;
static size_t shift;

// The same elements, `shift` bytes past an aligned address.
static spinpark_array moved(spinpark_array array) {
    static uint32_t room[8][N * K + 1];
    static size_t next;
    size_t size = array.dtype == SPINPARK_DTYPE_BF16 ? 2 : array.dtype == SPINPARK_DTYPE_U8 ? 1 : 4;
    array.data = memcpy((char *)room[next++ % LEN(room)] + shift, array.data, array.len * size);
    return array;
}

static void check_last_row(spinpark_weights *weights, const float *expected) {
    float row[K];
    OK(spinpark_weights_read_row(weights, N - 1, (spinpark_output)F32(row)));
    for (size_t i = 0; i < K; i++) assert(row[i] == expected[i]);
    OK(spinpark_weights_destroy(weights));
}

static void every_format_packs(void) {
    spinpark_shape shape = {N, K};
    spinpark_weights *weights;
    // Every row is 0, 2, -2, 2 over and over, which each format holds exactly.
    float floats[N * K], twos[] = {2, 2, 2, 2}, minus_twos[] = {-2, -2, -2, -2}, rounded_row[K];
    uint16_t halves[N * K];
    uint32_t stream[N * K / 8];
    uint8_t cortex[N * K / 4];
    for (size_t i = 0; i < N * K; i++) floats[i] = (float[]){0, 2, -2, 2}[i % 4];
    for (size_t i = 0; i < LEN(stream); i++) stream[i] = 0x20212021;
    memset(cortex, 0x64, sizeof cortex);

    spinpark_array forms[] = {F32(floats), as_bf16(floats, N * K, halves)};
    // BitNet's scale is the mean magnitude, 1.5.
    for (size_t i = 0; i < K; i++) rounded_row[i] = floats[i] * 0.75f;
    for (size_t i = 0; i < LEN(forms); i++) {
        OK(spinpark_pack_dense(pool, &(spinpark_dense){sizeof(spinpark_dense), shape, moved(forms[i])}, &weights));
        check_last_row(weights, floats);
        spinpark_ternary rounded = {sizeof rounded, shape, SPINPARK_TERNARY_FLOATS, moved(forms[i])};
        OK(spinpark_pack_ternary(pool, &rounded, &weights));
        check_last_row(weights, rounded_row);
    }

    spinpark_affine affine = {
        sizeof affine, shape, moved((spinpark_array){stream, LEN(stream), SPINPARK_DTYPE_U32}),
        moved((spinpark_array)F32(twos)), moved((spinpark_array)F32(minus_twos)),
    };
    OK(spinpark_pack_affine(pool, &affine, &weights));
    check_last_row(weights, floats);

    spinpark_ternary ternary = {
        sizeof ternary, shape, SPINPARK_TERNARY_CORTEX, moved((spinpark_array){cortex, LEN(cortex), SPINPARK_DTYPE_U8}),
        moved((spinpark_array){twos, 1, SPINPARK_DTYPE_F32}),
    };
    OK(spinpark_pack_ternary(pool, &ternary, &weights));
    check_last_row(weights, floats);

    spinpark_dense endless = {sizeof endless, shape, moved(forms[0])};
    endless.data.len = SIZE_MAX;
    INVALID(spinpark_pack_dense(pool, &endless, &weights), "data.len");
}

static void biases_and_norms_are_read(void) {
    float w[] = {1, 10}, x[] = {2, -2}, addends[] = {100, 200}, y[2];
    spinpark_weights *weights;
    OK(spinpark_pack_dense(pool, &(spinpark_dense){sizeof(spinpark_dense), {2, 1}, F32(w)}, &weights));
    spinpark_array bias = moved((spinpark_array)F32(addends));
    spinpark_gemm product = {sizeof product, weights, 1, {x, 1, SPINPARK_DTYPE_F32}, F32(y), .bias = bias};
    OK(spinpark_gemm_run(pool, &product));
    assert(y[0] == 102 && y[1] == 220);
    OK(spinpark_weights_destroy(weights));

    spinpark_row_op norm = {
        .size = sizeof norm, .kind = SPINPARK_ROW_LAYER_NORM, .rows = 1, .columns = 2, .x = F32(x), .y = F32(y),
        .weight = moved((spinpark_array)F32(w)), .bias = bias, .epsilon = 1e-12f,
    };
    OK(spinpark_row_op_run(pool, &norm));
    assert(y[0] == 101 && y[1] == 190);
}

int main(void) {
    pool = new_pool(2);
    for (shift = 0; shift < 4; shift++) {
        every_format_packs();
        biases_and_norms_are_read();
    }
    OK(spinpark_pool_destroy(pool));
    puts("a model's tensors need no alignment");
}
