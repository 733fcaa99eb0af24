// Running out of memory is a status, and leaves the outputs alone. This program puts its own
// functions in front of glibc's allocator, and makes each allocation of a call fail in turn.
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "check.h"

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t), *__libc_memalign(size_t, size_t);

#define PLENTY (1L << 30)
static long allocations_left = PLENTY;

static int granted(void) { return __atomic_sub_fetch(&allocations_left, 1, __ATOMIC_RELAXED) >= 0; }
void *malloc(size_t size) { return granted() ? __libc_malloc(size) : NULL; }
void *calloc(size_t count, size_t size) { return granted() ? __libc_calloc(count, size) : NULL; }
void *realloc(void *old, size_t size) { return granted() ? __libc_realloc(old, size) : NULL; }
int posix_memalign(void **out, size_t alignment, size_t size) {
    return granted() && (*out = __libc_memalign(alignment, size)) ? 0 : ENOMEM;
}

static void allow(long allocations) { __atomic_store_n(&allocations_left, allocations, __ATOMIC_RELAXED); }

// Repeats `call` with one more allocation each time, until it succeeds. It must fail at least once.
#define STARVED(call, untouched)                                                                  \
    for (long allowed = 0;; allowed++) {                                                          \
        spinpark_release_workspace();                                                             \
        allow(allowed);                                                                           \
        spinpark_status status = (call);                                                          \
        allow(PLENTY);                                                                            \
        if (status == SPINPARK_OK && allowed > 0) break;                                          \
        FAILS(status, SPINPARK_OUT_OF_MEMORY, "memory");                                          \
        assert(untouched);                                                                        \
    }

enum { M = 40, N = 72, K = 256, EXPERTS = 2 };

static spinpark_pool *pool;
static float w[EXPERTS * N * K], x[M * K], y[M * N], bias[EXPERTS * N];
static uint32_t ids[M];

static void count(void *counter, size_t task, void *buffer) {
    (void)task, (void)buffer;
    ++*(int *)counter;
}

static void scratch_fails_before_any_task(void) {
    spinpark_scratch *scratch = NULL;
    int runs = 0;
    STARVED(spinpark_scratch_create(&scratch), !scratch);
    STARVED(spinpark_scratch_run(scratch, pool, 1, 1000, count, &runs), runs == 0);
    assert(runs == 1);
    OK(spinpark_scratch_destroy(scratch));
}

static int all_of_y_is(float value) {
    size_t equal = 0;
    for (size_t i = 0; i < LEN(y); i++) equal += y[i] == value;
    return equal == LEN(y);
}

static void products_leave_y_alone(spinpark_weights *weights, uint32_t precision) {
    spinpark_gemm product = {
        sizeof product, weights, M, F32(x), F32(y), .bias = F32(bias), .experts_per_row = 1,
        .ids = {ids, M, SPINPARK_DTYPE_U32}, .precision = precision, .accumulate = 1,
    };
    for (size_t i = 0; i < LEN(y); i++) y[i] = 7;
    STARVED(spinpark_gemm_run(pool, &product), all_of_y_is(7));
    for (size_t i = 0; i < LEN(y); i++) assert(y[i] > 7 + K - 0.5f && y[i] < 7 + K + 0.5f);
    OK(spinpark_weights_destroy(weights));
}

static void every_format_packs_and_multiplies_or_fails(void) {
    spinpark_shape shape = {N, K, EXPERTS};
    spinpark_dense dense = {sizeof dense, shape, F32(w)};
    spinpark_affine affine = {sizeof affine, shape, F32(w)};
    spinpark_ternary ternary = {sizeof ternary, shape, SPINPARK_TERNARY_FLOATS, F32(w)};
    spinpark_weights *packed[3] = {0};
    for (size_t i = 0; i < LEN(w); i++) w[i] = x[i % LEN(x)] = 1;
    for (size_t i = 0; i < M; i++) ids[i] = i % EXPERTS;
    STARVED(spinpark_pack_dense(pool, &dense, &packed[0]), !packed[0]);
    STARVED(spinpark_pack_affine(pool, &affine, &packed[1]), !packed[1]);
    STARVED(spinpark_pack_ternary(pool, &ternary, &packed[2]), !packed[2]);
    products_leave_y_alone(packed[0], SPINPARK_PRECISION_F32);
    products_leave_y_alone(packed[1], SPINPARK_PRECISION_F32);
    products_leave_y_alone(packed[2], SPINPARK_PRECISION_INT8);
}

static void attention_and_rows_leave_y_and_the_cache_alone(void) {
    spinpark_kv_cache_options options = {sizeof options, 1, N, .capacity = 1};
    spinpark_heads ones = {{w, M * N, SPINPARK_DTYPE_F32}, M, 1, N};
    spinpark_kv_cache *cache = NULL;
    size_t length;
    STARVED(spinpark_kv_cache_create(&options, &cache), !cache);
    // Any capacity is a whole block, so only a cache with none must allocate for these tokens.
    OK(spinpark_kv_cache_destroy(cache));
    options.capacity = 0;
    OK(spinpark_kv_cache_create(&options, &cache));
    STARVED(spinpark_kv_cache_append(cache, &ones, &ones), !spinpark_kv_cache_len(cache, &length) && length == 0);
    for (size_t i = 0; i < LEN(y); i++) y[i] = 7;
    spinpark_attention attention = {sizeof attention, ones, .cache = cache, .y = F32(y), .causal = 1, .window = 1};
    STARVED(spinpark_attention_run(pool, &attention), all_of_y_is(7));
    spinpark_row_op softmax = {sizeof softmax, SPINPARK_ROW_SOFTMAX, LEN(y) / 4, 4, F32(y), F32(y)};
    STARVED(spinpark_row_op_run(pool, &softmax), all_of_y_is(1));
    assert(all_of_y_is(0.25f));
    OK(spinpark_kv_cache_destroy(cache));
}

static void a_pool_or_a_message_needs_no_memory_to_fail(void) {
    spinpark_pool_options options = {sizeof options, .threads = 2};
    spinpark_pool *other = NULL;
    struct rlimit usual;
    assert(!getrlimit(RLIMIT_AS, &usual) && !setrlimit(RLIMIT_AS, &(struct rlimit){0, usual.rlim_max}));
    allow(0);
    FAILS(spinpark_pool_create(&options, &other), SPINPARK_OUT_OF_MEMORY, "memory");
    NULL_IS(spinpark_pool_park(other), "pool");
    allow(PLENTY);
    assert(!setrlimit(RLIMIT_AS, &usual));
}

static spinpark_status without_allocating(const spinpark_gemm *product) {
    allow(0);
    spinpark_status status = spinpark_gemm_run(pool, product);
    allow(PLENTY);
    return status;
}

static void borrowing_allocates_nothing(void) {
    enum { Q8_0 = 8 };
    static uint8_t bytes[N * K / 32 * 34];
    // One byte in, where an aligned copy would need memory.
    static float moved[N * K + 1];
    spinpark_dense dense = {sizeof dense, {N, K}, {(char *)moved + 1, N * K, SPINPARK_DTYPE_F32}};
    spinpark_blocks blocks = {sizeof blocks, {N, K}, Q8_0, {bytes, sizeof bytes, SPINPARK_DTYPE_U8}};
    spinpark_gemm products[] = {
        {sizeof *products, NULL, M, F32(x), F32(y), .dense = &dense},
        {sizeof *products, NULL, M, F32(x), F32(y), .blocks = &blocks, .precision = SPINPARK_PRECISION_INT8},
    };
    for (size_t i = 0; i < LEN(products); i++) {
        OK(spinpark_gemm_run(pool, &products[i]));
        OK(without_allocating(&products[i]));
    }
}

static void the_callers_memory_stays_as_it_was(void) {
    static uint8_t memory[2 * sizeof w], zeros[sizeof memory];
    spinpark_affine affine = {sizeof affine, {N, K, EXPERTS}, F32(w)};
    spinpark_source source = {sizeof source, .affine = &affine};
    spinpark_weights *weights = NULL;
    size_t bytes;
    allow(0);
    spinpark_status asked = spinpark_packed_bytes(&source, &bytes);
    allow(PLENTY);
    assert(asked == SPINPARK_OK && bytes <= sizeof memory);
    STARVED(spinpark_pack_into(pool, &source, memory, bytes, &weights), !weights && !memcmp(memory, zeros, bytes));
    products_leave_y_alone(weights, SPINPARK_PRECISION_F32);
}

static void the_workspace_lasts_as_long_as_any_pool(void) {
    spinpark_weights *weights;
    OK(spinpark_pack_dense(pool, &(spinpark_dense){sizeof(spinpark_dense), {N, K, EXPERTS}, F32(w)}, &weights));
    spinpark_gemm product = {sizeof product, weights, M, F32(x), F32(y), .experts_per_row = 1, .ids = {ids, M, SPINPARK_DTYPE_U32}};
    OK(spinpark_gemm_run(pool, &product));
    OK(spinpark_pool_destroy(new_pool(2)));
    OK(without_allocating(&product));
    OK(spinpark_pool_destroy(pool));
    pool = new_pool(2);
    FAILS(without_allocating(&product), SPINPARK_OUT_OF_MEMORY, "memory");
    OK(spinpark_weights_destroy(weights));
}

int main(void) {
    pool = new_pool(2);
    scratch_fails_before_any_task();
    a_pool_or_a_message_needs_no_memory_to_fail();
    every_format_packs_and_multiplies_or_fails();
    attention_and_rows_leave_y_and_the_cache_alone();
    borrowing_allocates_nothing();
    the_callers_memory_stays_as_it_was();
    the_workspace_lasts_as_long_as_any_pool();
    OK(spinpark_pool_destroy(pool));
    puts("running out of memory is an error");
}
