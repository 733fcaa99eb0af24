// ggml's side of `estimate`: makes each call between two calls of `trace_mark`.
// Each argument is a call: `TYPE ROWS N K PATH`, or `attention QUERIES KEYS HEAD_SIZE HEADS`.
#include "../shims/ggml/graph.c"
#include "../shims/ggml/product.c"

#include <math.h>
#include <stdio.h>

__attribute__((noipa)) void trace_mark(void) {}

// ggml prepares nothing lazily, so a first call executes what later ones do.
static void trace(struct owned *call) {
    trace_mark();
    shim_run(call);
    trace_mark();
    shim_free(call);
}

// The linker sends ggml's calls of llamafile here, so that one build has both paths.
static bool use_llamafile;
typedef bool sgemm(const void *, int64_t, int64_t, int64_t, const void *, int64_t, const void *, int64_t, void *, int64_t, int, int, int);
sgemm __real_llamafile_sgemm, __wrap_llamafile_sgemm;

bool __wrap_llamafile_sgemm(const void *params, int64_t m, int64_t n, int64_t k, const void *a, int64_t lda, const void *b,
                            int64_t ldb, void *c, int64_t ldc, int a_type, int b_type, int c_type) {
    return use_llamafile && __real_llamafile_sgemm(params, m, n, k, a, lda, b, ldb, c, ldc, a_type, b_type, c_type);
}

// Values from -1 to 1, the same as in ours.rs.
static float *noise(int64_t len, uint32_t state) {
    float *values = malloc(len * sizeof *values);
    GGML_ASSERT(values);
    for (int64_t i = 0; i < len; i++) {
        state = state * 1664525 + 1013904223;
        values[i] = (int32_t)state / 2147483648.0f;
    }
    return values;
}

static void product(const char *type, int m, int n, int k, const char *path) {
    // No kernel branches on a weight, and these bytes make ordinary scales.
    size_t size = n * shim_row_size(type, k);
    void *bytes = malloc(size);
    GGML_ASSERT(bytes);
    memset(bytes, 0x21, size);
    use_llamafile = !strcmp(path, "llamafile");
    struct owned *weights = shim_weights(type, strcmp(path, "repacked") ? "CPU" : "CPU_REPACK", bytes, 1, n, k);
    GGML_ASSERT(weights);
    float *x = noise(m * k, 1);
    trace(shim_product(weights, x, m, NULL, 0, 1));
    shim_free(weights);
    free(x);
    free(bytes);
}

static void fill(struct ggml_tensor *tensor, uint32_t seed) {
    float *values = noise(ggml_nelements(tensor), seed);
    if (tensor->type == GGML_TYPE_F16) {
        ggml_cpu_fp32_to_fp16(values, tensor->data, ggml_nelements(tensor));
    } else {
        memcpy(tensor->data, values, ggml_nbytes(tensor));
    }
    free(values);
}

static void attention(int queries, int keys, int size, int heads) {
    struct owned *call = new_owned(MOST_TENSORS);
    struct ggml_context *context = call->context;
    struct ggml_tensor *q = ggml_new_tensor_3d(context, GGML_TYPE_F32, size, heads, queries);
    struct ggml_tensor *k = ggml_new_tensor_2d(context, GGML_TYPE_F16, size, keys);
    struct ggml_tensor *v = ggml_new_tensor_2d(context, GGML_TYPE_F16, size, keys);
    call->tensor = ggml_flash_attn_ext(context, ggml_permute(context, q, 0, 2, 1, 3), k, v, NULL, 1 / sqrtf(size), 0, 0);
    call->buffer = ggml_backend_alloc_ctx_tensors_from_buft(context, ggml_backend_cpu_buffer_type());
    fill(q, 1);
    fill(k, 2);
    fill(v, 3);
    ggml_build_forward_expand(call->graph, call->tensor);
    plan_graph(call, 1);
    trace(call);
}

int main(int count, char **calls) {
    shim_init();
    for (int i = 1; i < count; i++) {
        char type[16], path[16];
        int a, b, c, d;
        if (sscanf(calls[i], "attention %d %d %d %d", &a, &b, &c, &d) == 4) {
            attention(a, b, c, d);
        } else {
            GGML_ASSERT(sscanf(calls[i], "%15s %d %d %d %15s", type, &a, &b, &c, path) == 5);
            product(type, a, b, c, path);
        }
    }
}
