// PyTorch's attention, without the time that Python would add.
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>

struct Attention {
    at::Tensor q, k, v, y;
};

extern "C" {

// `q`, `k` and `v` are [tokens, heads, size], and are viewed by head as a model views them.
Attention *shim_attention(float *q, float *k, float *v, int64_t tokens, int64_t heads, int64_t size, int threads) {
    c10::InferenceMode no_gradients;
    at::set_num_threads(threads);
    auto by_head = [&](float *data) { return at::from_blob(data, {1, tokens, heads, size}).clone().transpose(1, 2); };
    return new Attention{by_head(q), by_head(k), by_head(v), {}};
}

void shim_run(Attention *a) {
    c10::InferenceMode no_gradients;
    // Freed first, so that the next result can take its memory while that is in cache.
    a->y.reset();
    a->y = at::scaled_dot_product_attention(a->q, a->k, a->v).transpose(1, 2).contiguous();
}

void shim_output(Attention *a, float *y) { std::copy_n(a->y.const_data_ptr<float>(), a->y.numel(), y); }

void shim_free(Attention *a) { delete a; }
}
