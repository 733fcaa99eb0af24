// Attention on one key gives its value, so this shows what each kind of cache holds.
#include "check.h"

enum { Q4_0 = 2, Q8_0 = 8, HALF = 0x38 };

int main(void) {
    spinpark_pool *pool = new_pool(1);
    float query[64] = {1}, key[64] = {127, 1.4f}, value[32] = {-8, 2.6f}, y[32];
    spinpark_heads keys = {F32(key), 1, 1, 64}, values = {F32(value), 1, 1, 32};
    spinpark_attention call = {sizeof call, {F32(query), 1, 1, 64}, .y = F32(y)};

    for (int latent = 0; latent < 2; latent++) {
        spinpark_kv_cache *cache;
        spinpark_kv_cache_options options = {sizeof options, 1, 64, 32, .key_ggml_type = Q8_0, latent ? 0 : Q4_0, latent};
        OK(spinpark_kv_cache_create(&options, &cache));
        assert(spinpark_kv_cache_append(cache, &keys, latent ? &values : NULL) != SPINPARK_OK);
        OK(spinpark_kv_cache_append(cache, &keys, latent ? NULL : &values));
        call.cache = cache;
        OK(spinpark_attention_run(pool, &call));
        assert(y[0] == (latent ? 127 : -8) && y[1] == (latent ? 1 : 3) && y[2] == 0);
        OK(spinpark_kv_cache_destroy(cache));
    }

    uint8_t block[34] = {0, HALF, 6, (uint8_t)-2};
    call.cache = NULL, call.keys = keys, call.value_ggml_type = Q8_0;
    call.values = (spinpark_heads){{block, sizeof block, SPINPARK_DTYPE_U8}, 1, 1, 32};
    OK(spinpark_attention_run(pool, &call));
    assert(y[0] == 3 && y[1] == -1);
    call.value_ggml_type = 99;
    FAILS(spinpark_attention_run(pool, &call), SPINPARK_UNSUPPORTED, "value_ggml_type is 99");
    OK(spinpark_pool_destroy(pool));
}
