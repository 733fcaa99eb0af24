// Weights that stay in the caller's memory: borrowed as they are, or packed into it.
#include <stdio.h>
#include <stdlib.h>

#include "check.h"

enum { M = 3, N = 20, K = 64, EXPERTS = 2, ROWS = EXPERTS * N, GAP = 3 };
enum { Q8_0 = 8, BLOCK_BYTES = 34, ROW_BYTES = K / 32 * BLOCK_BYTES };

static spinpark_pool *pool;
static const spinpark_shape shape = {N, K, EXPERTS};
static const uint32_t ids[M] = {1, 0, 1};
static float w[ROWS * K], x[M * K], y[M * N];
static uint16_t halves[ROWS * K];
static uint8_t blocks[ROWS * ROW_BYTES];

static spinpark_gemm product_without_weights(void) {
    return (spinpark_gemm){sizeof(spinpark_gemm), NULL, M, F32(x), F32(y), .experts_per_row = 1, .ids = {ids, M, SPINPARK_DTYPE_U32}};
}

// Destroys `packed`.
static void check_same_bits(spinpark_gemm product, spinpark_weights *packed) {
    float expected[M * N];
    spinpark_gemm reference = product_without_weights();
    reference.weights = packed, reference.precision = product.precision, reference.y.data = expected;
    OK(spinpark_gemm_run(pool, &reference));
    memset(y, 0xff, sizeof y);
    OK(spinpark_gemm_run(pool, &product));
    assert(!memcmp(y, expected, sizeof y));
    OK(spinpark_weights_destroy(packed));
}

// The same rows from an odd address, with GAP elements of ones after all but the last.
static spinpark_array spread(spinpark_array array, size_t rows, size_t element_bytes) {
    static uint32_t room[2 * LEN(w)];
    size_t len = array.len / rows;
    uint8_t *start = (uint8_t *)memset(room, 0xff, sizeof room) + 1;
    for (size_t row = 0; row < rows; row++) {
        memcpy(start + row * (len + GAP) * element_bytes, (const uint8_t *)array.data + row * len * element_bytes, len * element_bytes);
    }
    return (spinpark_array){start, rows * (len + GAP) - GAP, array.dtype};
}

static void dense_weights_are_borrowed_in_either_order(void) {
    spinpark_array forms[] = {F32(w), as_bf16(w, LEN(w), halves)};
    for (size_t form = 0; form < LEN(forms); form++) {
        for (uint32_t transposed = 0; transposed < 2; transposed++) {
            spinpark_dense dense = {sizeof dense, shape, forms[form], transposed};
            spinpark_weights *packed;
            OK(spinpark_pack_dense(pool, &dense, &packed));
            size_t len = transposed ? N : K;
            dense.data = spread(dense.data, LEN(w) / len, form ? 2 : 4), dense.stride = len + GAP;
            spinpark_gemm product = product_without_weights();
            product.dense = &dense;
            check_same_bits(product, packed);
        }
    }
}

static void blocks_are_borrowed_and_packed_with_a_stride(void) {
    spinpark_blocks plain = {sizeof plain, shape, Q8_0, {blocks, sizeof blocks, SPINPARK_DTYPE_U8}};
    spinpark_blocks strided = {sizeof strided, shape, Q8_0, spread(plain.data, ROWS, 1), ROW_BYTES + GAP};
    spinpark_gemm product = product_without_weights();
    spinpark_weights *packed;
    product.blocks = &strided;
    for (product.precision = SPINPARK_PRECISION_F32; product.precision <= SPINPARK_PRECISION_INT8; product.precision++) {
        OK(spinpark_pack_blocks(pool, &plain, &packed));
        check_same_bits(product, packed);
        OK(spinpark_pack_blocks(pool, &strided, &packed));
        check_same_bits(product, packed);
    }
    strided.stride = ROW_BYTES - 1;
    INVALID(spinpark_gemm_run(pool, &product), "the stride of blocks is 67");

    // A program from before the stride passes a shorter struct.
    plain.size = offsetof(spinpark_blocks, stride), plain.stride = 1;
    OK(spinpark_pack_blocks(pool, &plain, &packed));
    OK(spinpark_weights_destroy(packed));
}

static void wrong_borrowing_is_refused(void) {
    static float room[LEN(w) + LEN(y)];
    spinpark_dense dense = {sizeof dense, shape, {room, LEN(w), SPINPARK_DTYPE_F32}};
    spinpark_blocks quantized = {sizeof quantized, shape, Q8_0, {room, sizeof blocks, SPINPARK_DTYPE_U8}};
    spinpark_gemm product = product_without_weights();
    NULL_IS(spinpark_gemm_run(pool, &product), "weights");

    product.dense = &dense, product.y.data = room + LEN(w) - 1;
    INVALID(spinpark_gemm_run(pool, &product), "y is overlapping");
    product.y.data = room + LEN(w);
    OK(spinpark_gemm_run(pool, &product));
    product.blocks = &quantized;
    INVALID(spinpark_gemm_run(pool, &product), "weights, dense and blocks is 2");
    product.dense = NULL, product.y.data = room + sizeof blocks / sizeof *room - 1;
    INVALID(spinpark_gemm_run(pool, &product), "y is overlapping");
    product.y.data = y, quantized.data.len--;
    INVALID(spinpark_gemm_run(pool, &product), "its shape needs");
    quantized.size = 0;
    INVALID(spinpark_gemm_run(pool, &product), "blocks.size");
}

// Destroys `packed`, which is the same source in the library's memory.
static void check_packing_into(spinpark_source source, spinpark_weights *packed) {
    size_t bytes;
    spinpark_weights *weights = NULL;
    OK(spinpark_packed_bytes(&source, &bytes));
    uint8_t *memory = malloc(bytes + 2);
    memset(memory, 0xff, bytes + 2);
    INVALID(spinpark_pack_into(pool, &source, memory + 1, bytes - 1, &weights), "memory has");
    for (size_t i = 0; i < bytes + 2; i++) assert(memory[i] == 0xff && !weights);
    OK(spinpark_pack_into(pool, &source, memory + 1, bytes, &weights));
    assert(memory[0] == 0xff && memory[bytes + 1] == 0xff);

    spinpark_gemm product = product_without_weights();
    product.weights = weights;
    check_same_bits(product, packed);
    product.y.data = memory;
    INVALID(spinpark_gemm_run(pool, &product), "y is overlapping");
    INVALID(spinpark_weights_read_row(weights, 0, (spinpark_output){memory, K, SPINPARK_DTYPE_F32}), "out is overlapping");
    free(memory);
    OK(spinpark_weights_destroy(weights));
}

static void every_format_packs_into_the_callers_memory(void) {
    spinpark_array scales = {w, ROWS, SPINPARK_DTYPE_F32}, bf16 = as_bf16(w, LEN(w), halves);
    spinpark_dense dense = {sizeof dense, shape, F32(w)};
    spinpark_blocks quantized = {sizeof quantized, shape, Q8_0, {blocks, sizeof blocks, SPINPARK_DTYPE_U8}};
    spinpark_ternary ternaries[] = {
        {sizeof *ternaries, shape, SPINPARK_TERNARY_FLOATS, F32(w)},
        {sizeof *ternaries, shape, SPINPARK_TERNARY_CORTEX, {blocks, LEN(w) / 4, SPINPARK_DTYPE_U8}, {w, EXPERTS, SPINPARK_DTYPE_F32}},
    };
    spinpark_affine affines[] = {
        {sizeof *affines, shape, F32(w)},
        {sizeof *affines, shape, bf16, .bits = 3, .group = 32},
        {sizeof *affines, shape, {blocks, ROWS * K, SPINPARK_DTYPE_U8}, scales, scales, .bits = 8},
    };
    spinpark_weights *packed;
    OK(spinpark_pack_dense(pool, &dense, &packed));
    check_packing_into((spinpark_source){sizeof(spinpark_source), .dense = &dense}, packed);
    OK(spinpark_pack_blocks(pool, &quantized, &packed));
    check_packing_into((spinpark_source){sizeof(spinpark_source), .blocks = &quantized}, packed);
    for (size_t i = 0; i < LEN(ternaries); i++) {
        OK(spinpark_pack_ternary(pool, &ternaries[i], &packed));
        check_packing_into((spinpark_source){sizeof(spinpark_source), .ternary = &ternaries[i]}, packed);
    }
    for (size_t i = 0; i < LEN(affines); i++) {
        OK(spinpark_pack_affine(pool, &affines[i], &packed));
        check_packing_into((spinpark_source){sizeof(spinpark_source), .affine = &affines[i]}, packed);
    }
}

static void the_size_needs_no_data_and_wrong_packing_is_refused(void) {
    static float room[4 * LEN(w)];
    spinpark_dense dense = {sizeof dense, shape};
    spinpark_source source = {sizeof source};
    spinpark_weights *weights = NULL;
    size_t bytes, with_data;
    INVALID(spinpark_packed_bytes(&source, &bytes), "formats in source is 0");
    source.dense = &dense;
    OK(spinpark_packed_bytes(&source, &bytes));
    dense.data = (spinpark_array){room, LEN(w), SPINPARK_DTYPE_F32};
    OK(spinpark_packed_bytes(&source, &with_data));
    assert(bytes == with_data && bytes >= sizeof w);

    INVALID(spinpark_pack_into(pool, &source, room + LEN(w) - 1, bytes, &weights), "memory is overlapping");
    NULL_IS(spinpark_pack_into(pool, &source, NULL, bytes, &weights), "memory");
    NULL_IS(spinpark_pack_into(pool, &source, room + LEN(w), bytes, NULL), "out");
    NULL_IS(spinpark_packed_bytes(NULL, &bytes), "source");
    spinpark_ternary ternary = {sizeof ternary, shape};
    source.ternary = &ternary;
    INVALID(spinpark_pack_into(pool, &source, room + LEN(w), bytes, &weights), "formats in source is 2");
    assert(!weights);
}

int main(void) {
    pool = new_pool(2);
    fill(w, LEN(w)), fill(x, LEN(x));
    // The second byte of a block is the high byte of its f16 scale, which must be finite.
    for (size_t i = 0; i < LEN(blocks); i++) blocks[i] = i % BLOCK_BYTES == 1 ? 0x38 : (uint8_t)(i * i / 7);
    dense_weights_are_borrowed_in_either_order();
    blocks_are_borrowed_and_packed_with_a_stride();
    wrong_borrowing_is_refused();
    every_format_packs_into_the_callers_memory();
    the_size_needs_no_data_and_wrong_packing_is_refused();
    OK(spinpark_pool_destroy(pool));
    puts("weights stay in the caller's memory");
}
