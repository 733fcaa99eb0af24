// ggml's blocks as weights.
#include <stdio.h>

#include "check.h"

enum { Q4_0 = 2, Q8_0 = 8, Q4_K = 12, Q8_K = 15 };
// The high byte of each in f16.
enum { HALF = 0x38, ONE = 0x3c, TWO = 0x40 };

#define U8(array) {(const uint8_t *)array, sizeof array, SPINPARK_DTYPE_U8}

static spinpark_pool *pool;

static void each_expert_multiplies_in_both_precisions(void) {
    uint8_t stack[2][34] = {{0, HALF, 6, (uint8_t)-2}, {0, TWO, 1, 5}};
    float x[32] = {127, 10}, y[2];
    uint32_t ids[] = {1, 0};
    spinpark_weights *weights;
    OK(spinpark_pack_blocks(pool, &(spinpark_blocks){sizeof(spinpark_blocks), {1, 32, 2}, Q8_0, U8(stack)}, &weights));
    spinpark_gemm product = {sizeof product, weights, 1, F32(x), F32(y), .experts_per_row = 2, .ids = {ids, 2, SPINPARK_DTYPE_U32}};
    for (product.precision = SPINPARK_PRECISION_F32; product.precision <= SPINPARK_PRECISION_INT8; product.precision++) {
        memset(y, 0, sizeof y);
        OK(spinpark_gemm_run(pool, &product));
        assert(y[0] == 354 && y[1] == 371);
    }
    OK(spinpark_weights_destroy(weights));
}

// The first 32 weights have a scale of 2 * 3 and a minimum of 1 * 5, and the next 2 * 1 and none.
static void a_k_type_reads_back(void) {
    uint8_t block[144] = {0, TWO, 0, ONE, [4] = 3, [5] = 1, [8] = 5, [16] = 0x74};
    float row[256];
    spinpark_weights *weights;
    OK(spinpark_pack_blocks(pool, &(spinpark_blocks){sizeof(spinpark_blocks), {1, 256}, Q4_K, U8(block)}, &weights));
    OK(spinpark_weights_read_row(weights, 0, (spinpark_output)F32(row)));
    assert(row[0] == 19 && row[1] == -5 && row[32] == 14 && row[255] == 0);
    OK(spinpark_weights_destroy(weights));
}

static void wrong_sources_are_named(void) {
    uint8_t block[18] = {0};
    spinpark_weights *weights = NULL;
    spinpark_blocks source = {sizeof source, {1, 32}, Q8_K, U8(block)};
    FAILS(spinpark_pack_blocks(pool, &source, &weights), SPINPARK_UNSUPPORTED, "ggml_type is 15");
    source.ggml_type = Q4_K;
    INVALID(spinpark_pack_blocks(pool, &source, &weights), "a multiple of 256");
    source.ggml_type = Q8_0;
    INVALID(spinpark_pack_blocks(pool, &source, &weights), "blocks");
    source.ggml_type = Q4_0;
    source.data.dtype = SPINPARK_DTYPE_F32;
    INVALID(spinpark_pack_blocks(pool, &source, &weights), "data.dtype");
    NULL_IS(spinpark_pack_blocks(pool, NULL, &weights), "source");
    assert(!weights);
}

int main(void) {
    pool = new_pool(2);
    each_expert_multiplies_in_both_precisions();
    a_k_type_reads_back();
    wrong_sources_are_named();
    OK(spinpark_pool_destroy(pool));
    puts("ggml's blocks pack");
}
