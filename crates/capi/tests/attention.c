// Attention and the cache, against the definition in double precision.
#include <math.h>
#include <stdio.h>

#include "check.h"

enum { QUERIES = 5, KEYS = 150, HEADS = 4, KV_HEADS = 2, KEY_SIZE = 24, VALUE_SIZE = 10, MASK_STRIDE = KEYS + 3 };

static spinpark_pool *pool;
// Each head's keys lie together, with room for one more, and the values have a gap after each token.
static float q[QUERIES][HEADS][KEY_SIZE], k[KV_HEADS][KEYS + 1][KEY_SIZE], v[KEYS][KV_HEADS + 1][VALUE_SIZE];
static float y[QUERIES][HEADS][VALUE_SIZE], mask[QUERIES * MASK_STRIDE], sinks[HEADS];

#define FLOATS(array) (sizeof(array) / sizeof(float))
#define ALL(array) {array, FLOATS(array), SPINPARK_DTYPE_F32}

static spinpark_heads keys(size_t first, size_t tokens) {
    spinpark_array data = {k[0][first], FLOATS(k) - first * KEY_SIZE, SPINPARK_DTYPE_F32};
    return (spinpark_heads){data, tokens, KV_HEADS, KEY_SIZE, KEY_SIZE, FLOATS(k[0])};
}

static spinpark_heads values(size_t first, size_t tokens) {
    spinpark_array data = {v[first], FLOATS(v) - first * FLOATS(v[0]), SPINPARK_DTYPE_F32};
    return (spinpark_heads){data, tokens, KV_HEADS, VALUE_SIZE, .token_stride = FLOATS(v[0])};
}

static spinpark_attention plain(void) {
    spinpark_heads queries = {ALL(q), QUERIES, HEADS, KEY_SIZE};
    return (spinpark_attention){sizeof(spinpark_attention), queries, keys(0, KEYS), values(0, KEYS), .y = ALL(y)};
}

static double weight(const spinpark_attention *call, int query, int head, int key) {
    int back = KEYS - QUERIES + query - key;
    if ((call->causal && back < 0) || (call->window && fabs((double)back) >= call->window)) return 0;
    double score = 0;
    for (int d = 0; d < KEY_SIZE; d++) score += (double)q[query][head][d] * k[head / (HEADS / KV_HEADS)][key][d];
    score *= call->scale ? call->scale : 1 / sqrt(KEY_SIZE);
    if (call->soft_cap) score = call->soft_cap * tanh(score / call->soft_cap);
    size_t stride = call->mask_stride ? call->mask_stride : call->mask.len == KEYS ? 0 : KEYS;
    if (call->mask.data) score += ((const float *)call->mask.data)[query * stride + key];
    return exp(score);
}

static void run_and_compare(const spinpark_attention *call) {
    memset(y, 0xff, sizeof y);
    OK(spinpark_attention_run(pool, call));
    for (int query = 0; query < QUERIES; query++)
        for (int head = 0; head < HEADS; head++) {
            double total = call->sinks.data ? exp(sinks[head]) : 0, sums[VALUE_SIZE] = {0};
            for (int key = 0; key < KEYS; key++) {
                double p = weight(call, query, head, key);
                total += p;
                for (int d = 0; d < VALUE_SIZE; d++) sums[d] += p * v[key][head / (HEADS / KV_HEADS)][d];
            }
            for (int d = 0; d < VALUE_SIZE; d++) assert(fabs(y[query][head][d] - (total ? sums[d] / total : 0)) < 1e-5);
        }
}

static void every_combination_of_options_matches(spinpark_attention call) {
    for (int options = 0; options < 1 << 7; options++) {
        call.scale = options & 1 ? 0.3f : 0;
        call.causal = options & 2;
        call.window = options & 4 ? 3 : 0;
        call.soft_cap = options & 8 ? 1.5f : 0;
        call.sinks = options & 16 ? (spinpark_array)F32(sinks) : (spinpark_array){0};
        call.mask_stride = options & 32 ? MASK_STRIDE : 0;
        spinpark_array given = {mask, call.mask_stride ? LEN(mask) : QUERIES * KEYS, SPINPARK_DTYPE_F32};
        call.mask = options & 64 ? given : (spinpark_array){0};
        run_and_compare(&call);
    }
    spinpark_attention padded = plain();
    padded.mask = (spinpark_array){mask + KEYS, KEYS, SPINPARK_DTYPE_F32};
    run_and_compare(&padded);
}

static void halves_are_read_and_written(void) {
    static uint16_t narrow_q[FLOATS(q)], narrow_y[FLOATS(y)], cut_y[FLOATS(y)];
    spinpark_attention call = plain();
    call.queries.data = as_bf16(**q, FLOATS(q), narrow_q);
    run_and_compare(&call);
    as_bf16(**y, FLOATS(y), cut_y);
    call.y = (spinpark_output){narrow_y, LEN(narrow_y), SPINPARK_DTYPE_BF16};
    OK(spinpark_attention_run(pool, &call));
    for (size_t i = 0; i < LEN(cut_y); i++) assert(narrow_y[i] == cut_y[i] || narrow_y[i] == cut_y[i] + 1);
}

static spinpark_status append(spinpark_kv_cache *cache, size_t first, size_t tokens) {
    spinpark_heads new_keys = keys(first, tokens), new_values = values(first, tokens);
    return spinpark_kv_cache_append(cache, &new_keys, &new_values);
}

static size_t length(const spinpark_kv_cache *cache) {
    size_t tokens;
    OK(spinpark_kv_cache_len(cache, &tokens));
    return tokens;
}

static void a_cache_grows_and_is_cut_back(uint32_t dtype) {
    spinpark_kv_cache *cache;
    spinpark_kv_cache_options options = {sizeof options, KV_HEADS, KEY_SIZE, VALUE_SIZE, dtype, .capacity = 8};
    OK(spinpark_kv_cache_create(&options, &cache));
    OK(append(cache, 0, 100));
    OK(append(cache, 0, 9));
    assert(length(cache) == 109);
    OK(spinpark_kv_cache_truncate(cache, 100));
    OK(spinpark_kv_cache_truncate(cache, 999));
    OK(append(cache, 100, KEYS - 100));
    assert(length(cache) == KEYS);
    spinpark_attention call = {sizeof call, plain().queries, .cache = cache, .y = ALL(y)};
    every_combination_of_options_matches(call);

    float alone[HEADS][VALUE_SIZE];
    call.causal = 1;
    run_and_compare(&call);
    OK(spinpark_kv_cache_truncate(cache, KEYS - QUERIES + 1));
    call.queries = (spinpark_heads){ALL(q[0]), 1, HEADS, KEY_SIZE};
    call.y = (spinpark_output)ALL(alone);
    OK(spinpark_attention_run(pool, &call));
    assert(!memcmp(alone, y[0], sizeof alone));
    OK(spinpark_kv_cache_destroy(cache));
}

#define REFUSED(change, status, text)                                \
    do {                                                             \
        spinpark_attention call = plain();                           \
        change;                                                      \
        FAILS(spinpark_attention_run(pool, &call), status, text);    \
    } while (0)
#define WRONG(change, text) REFUSED(change, SPINPARK_INVALID_ARGUMENT, text)

static void wrong_arguments_are_named_and_change_nothing(void) {
    spinpark_kv_cache *cache = NULL;
    spinpark_kv_cache_options options = {sizeof options, KV_HEADS, KEY_SIZE, .dtype = SPINPARK_DTYPE_U8};
    INVALID(spinpark_kv_cache_create(&options, &cache), "options.dtype");
    options.dtype = SPINPARK_DTYPE_F16, options.capacity = SIZE_MAX;
    INVALID(spinpark_kv_cache_create(&options, &cache), "the cache overflows");
    NULL_IS(append(cache, 0, 1), "cache");
    NULL_IS(spinpark_kv_cache_truncate(cache, 0), "cache");
    NULL_IS(spinpark_kv_cache_destroy(cache), "cache");
    options.capacity = 0;
    OK(spinpark_kv_cache_create(&options, &cache));
    INVALID(append(cache, 0, 1), "the shape of values");
    NULL_IS(spinpark_kv_cache_append(cache, NULL, NULL), "keys");
    NULL_IS(spinpark_kv_cache_len(cache, NULL), "out");
    assert(length(cache) == 0);

    static float before[FLOATS(y)];
    memcpy(before, y, sizeof y);
    NULL_IS(spinpark_attention_run(pool, NULL), "attention");
    REFUSED(call.values.data.data = NULL, SPINPARK_NULL_POINTER, "values is null");
    WRONG(call.size = 8, "attention.size");
    WRONG(call.cache = cache, "cache is given");
    WRONG(call.queries.tokens++, "queries has");
    WRONG(call.keys.data.dtype = SPINPARK_DTYPE_U32, "keys.dtype");
    WRONG(call.keys.head_stride *= 2, "keys has");
    WRONG(call.keys.token_stride = SIZE_MAX, "keys overflows");
    WRONG(call.values.tokens--, "the number of values");
    WRONG(call.soft_cap = -1, "soft_cap");
    WRONG((call.mask = (spinpark_array)F32(mask)), "mask.len");
    WRONG((call.mask = (spinpark_array)F32(mask), call.mask_stride = 1), "stride of mask");
    WRONG((call.sinks = (spinpark_array)F32(mask)), "sinks has");
    WRONG(call.y.len--, "y has");
    WRONG(call.y.data = v, "y is overlapping");
    assert(!memcmp(before, y, sizeof y));
    OK(spinpark_kv_cache_destroy(cache));
}

int main(void) {
    pool = new_pool(2);
    fill(**q, FLOATS(q)), fill(**k, FLOATS(k)), fill(**v, FLOATS(v)), fill(mask, LEN(mask)), fill(sinks, HEADS);
    // The first query sees no key.
    for (size_t i = 0; i < LEN(mask); i++) mask[i] = i < KEYS || i % 7 == 0 ? -INFINITY : mask[i];
    every_combination_of_options_matches(plain());
    halves_are_read_and_written();
    for (uint32_t dtype = SPINPARK_DTYPE_F32; dtype <= SPINPARK_DTYPE_BF16; dtype++) a_cache_grows_and_is_cut_back(dtype);
    wrong_arguments_are_named_and_change_nothing();
    OK(spinpark_pool_destroy(pool));
    puts("attention matches its definition");
}
