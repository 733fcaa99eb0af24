// Causal attention over f16 caches, with the layouts and operations that llama.cpp gives ggml.
#include <math.h>
#include <string.h>

#include "graph.h"

// The queries are those of the last tokens, `batch` at a time. Each layer has a cache of its own.
struct attention {
    size_t queries, keys, heads, kv_heads, size, layers, batch;
    bool fused;
};

// For one batch in one layer, with its inputs and views.
enum { MOST_TENSORS = 16 };

// The keys up to a batch's last token.
static size_t keys_so_far(const struct attention *a, size_t batch) {
    return a->keys - a->queries + (batch + 1) * a->batch;
}

// The first `tokens` of a [tokens, heads, size] array, as [heads, tokens, size].
static struct ggml_tensor *by_head(struct ggml_context *context, struct ggml_tensor *array, size_t first, size_t tokens) {
    return ggml_view_3d(context, array, array->ne[0], tokens, array->ne[1], array->nb[2], array->nb[1], first * array->nb[2]);
}

static struct ggml_tensor *attend(struct ggml_context *context, const struct attention *a, struct ggml_tensor *q,
                                  struct ggml_tensor *keys, struct ggml_tensor *values, struct ggml_tensor *mask) {
    size_t seen = mask->ne[0];
    float scale = 1 / sqrtf(a->size);
    struct ggml_tensor *k = by_head(context, keys, 0, seen);
    if (a->fused) {
        struct ggml_tensor *y = ggml_flash_attn_ext(context, q, k, by_head(context, values, 0, seen), mask, scale, 0, 0);
        ggml_prec_set_acc(y, GGML_PREC_F32);
        return y;
    }
    struct ggml_tensor *scores = ggml_mul_mat(context, k, q);
    ggml_prec_set_acc(scores, GGML_PREC_BF16);
    struct ggml_tensor *v = ggml_view_3d(context, values, seen, a->size, a->kv_heads, values->nb[1], values->nb[2], 0);
    struct ggml_tensor *y = ggml_mul_mat(context, v, ggml_soft_max_ext(context, scores, mask, scale, 0));
    return ggml_cont(context, ggml_permute(context, y, 0, 2, 1, 3));
}

static void fill_causal(struct ggml_tensor *mask) {
    int64_t keys = mask->ne[0], queries = mask->ne[1];
    for (int64_t index = 0; index < queries * keys; index++) {
        float entry = index % keys <= keys - queries + index / keys ? 0 : -INFINITY;
        if (mask->type == GGML_TYPE_F16) ((ggml_fp16_t *)mask->data)[index] = ggml_fp32_to_fp16(entry);
        else ((float *)mask->data)[index] = entry;
    }
}

static void transpose(const ggml_fp16_t *from, size_t rows, size_t columns, ggml_fp16_t *to) {
    for (size_t column = 0; column < columns; column++) {
        for (size_t row = 0; row < rows; row++) to[column * rows + row] = from[row * columns + column];
    }
}

// `q`, `k` and `v` are [tokens, heads, size]. The graph's output is the first layer's.
struct owned *shim_attention(const struct attention *a, const float *q, const ggml_fp16_t *k, const ggml_fp16_t *v, int threads) {
    GGML_ASSERT(a->queries % a->batch == 0);
    size_t batches = a->queries / a->batch;
    struct owned *owned = new_owned(MOST_TENSORS * batches * a->layers);
    struct ggml_context *context = owned->context;

    struct ggml_tensor *queries = ggml_new_tensor_3d(context, GGML_TYPE_F32, a->size, a->heads, a->queries);
    struct ggml_tensor *masks[batches], *keys[a->layers], *values[a->layers];
    for (size_t batch = 0; batch < batches; batch++) {
        masks[batch] = ggml_new_tensor_2d(context, a->fused ? GGML_TYPE_F16 : GGML_TYPE_F32, keys_so_far(a, batch), a->batch);
    }
    for (size_t layer = 0; layer < a->layers; layer++) {
        keys[layer] = ggml_new_tensor_3d(context, GGML_TYPE_F16, a->size, a->kv_heads, a->keys);
        // The unfused form keeps its values transposed, so that their product runs along the tokens.
        values[layer] = a->fused ? ggml_dup_tensor(context, keys[layer])
                                 : ggml_new_tensor_3d(context, GGML_TYPE_F16, a->keys, a->size, a->kv_heads);
    }
    owned->buffer = ggml_backend_alloc_ctx_tensors_from_buft(context, ggml_backend_cpu_buffer_type());
    GGML_ASSERT(owned->buffer);

    memcpy(queries->data, q, ggml_nbytes(queries));
    for (size_t batch = 0; batch < batches; batch++) fill_causal(masks[batch]);
    for (size_t layer = 0; layer < a->layers; layer++) {
        memcpy(keys[layer]->data, k, ggml_nbytes(keys[layer]));
        if (layer > 0 || a->fused) memcpy(values[layer]->data, layer ? values[0]->data : v, ggml_nbytes(values[layer]));
        else transpose(v, a->keys, a->kv_heads * a->size, values[layer]->data);

        for (size_t batch = 0; batch < batches; batch++) {
            struct ggml_tensor *asking = by_head(context, queries, batch * a->batch, a->batch);
            struct ggml_tensor *y = attend(context, a, asking, keys[layer], values[layer], masks[batch]);
            if (layer == 0) ggml_set_output(y);
            ggml_build_forward_expand(owned->graph, y);
        }
    }
    // llama.cpp's allocator, which reuses the scores' memory and so keeps it in cache.
    owned->allocator = ggml_gallocr_new(ggml_backend_cpu_buffer_type());
    GGML_ASSERT(ggml_gallocr_alloc_graph(owned->allocator, owned->graph));
    plan_graph(owned, threads);
    return owned;
}
