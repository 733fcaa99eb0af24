// What the C tests share.
#include <assert.h>
#include <spinpark.h>
#include <string.h>

#define LEN(array) (sizeof(array) / sizeof *(array))
#define F32(array) {array, LEN(array), SPINPARK_DTYPE_F32}
#define OK(call) assert((call) == SPINPARK_OK)
#define FAILS(call, status, text) assert((call) == (status) && strstr(spinpark_last_error(), text))
#define INVALID(call, text) FAILS(call, SPINPARK_INVALID_ARGUMENT, text)
#define NULL_IS(call, name) FAILS(call, SPINPARK_NULL_POINTER, name " is null")

// Sixty-fourths from -2 to 2, which every float type holds exactly.
static inline void fill(float *values, size_t len) {
    static uint32_t state = 1;
    for (size_t i = 0; i < len; i++) values[i] = (float)((state = state * 1664525 + 1013904223) >> 24) / 64 - 2;
}

// Cuts each value short.
static inline spinpark_array as_bf16(const float *values, size_t len, uint16_t *halves) {
    for (size_t i = 0; i < len; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        halves[i] = bits >> 16;
    }
    return (spinpark_array){halves, len, SPINPARK_DTYPE_BF16};
}

static inline spinpark_pool *new_pool(size_t threads) {
    spinpark_pool *pool;
    OK(spinpark_pool_create(&(spinpark_pool_options){sizeof(spinpark_pool_options), threads}, &pool));
    return pool;
}

// Two rows by two experts each, so that the product needs a workspace.
static inline void check_a_product(const spinpark_pool *pool) {
    float stack[] = {2, 3}, x[] = {1, 10}, y[4];
    uint32_t ids[] = {0, 1, 1, 0};
    spinpark_weights *weights;
    OK(spinpark_pack_dense(pool, &(spinpark_dense){sizeof(spinpark_dense), {1, 1, 2}, F32(stack)}, &weights));
    spinpark_gemm product = {sizeof product, weights, 2, F32(x), F32(y), .experts_per_row = 2, .ids = {ids, 4, SPINPARK_DTYPE_U32}};
    OK(spinpark_gemm_run(pool, &product));
    assert(!memcmp(y, (float[]){2, 3, 30, 20}, sizeof y));
    OK(spinpark_weights_destroy(weights));
}
