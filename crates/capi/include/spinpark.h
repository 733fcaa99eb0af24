/* Spinpark's C interface. Generated from crates/capi/src by its tests; do not edit.
 *
 * - A call that can fail returns a status, and then leaves its outputs as they were.
 * - A null pointer is an error, unless its description allows it. Any other must be valid.
 * - Start a struct that has a `size` from all zeros, which are the defaults, and set `size` to its
 *   sizeof. Later versions only append fields to these, and never change the other structs, so a
 *   compiled program goes on working with a later library.
 * - Any threads may share a pool and weights. Destroy a handle once, when no call is using it.
 * - Callbacks must return: no exception or longjmp may leave one.
 */

#ifndef SPINPARK_H
#define SPINPARK_H

#include <stddef.h>
#include <stdint.h>

// This header's version. spinpark_version() gives the library's.
#define SPINPARK_VERSION "0.2.0"
#define SPINPARK_VERSION_MAJOR 0
#define SPINPARK_VERSION_MINOR 2
#define SPINPARK_VERSION_PATCH 0

// The most scratch that a worker can have, in bytes.
#define SPINPARK_MAX_SCRATCH (1 << 30)

// What became of a call. Later versions may have more kinds of failure.
enum spinpark_status
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  SPINPARK_OK = 0,
  // A pointer is null.
  SPINPARK_NULL_POINTER = 1,
  // A size, an option or an element cannot be used.
  SPINPARK_INVALID_ARGUMENT = 2,
  // This CPU lacks the instruction set, or this version an option or a type.
  SPINPARK_UNSUPPORTED = 3,
  // The system would not start or pin a thread.
  SPINPARK_SYSTEM_ERROR = 4,
  // A bug in Spinpark. The call's outputs may be half written.
  SPINPARK_INTERNAL_ERROR = 5,
  // There is not enough memory. The call can be tried again.
  SPINPARK_OUT_OF_MEMORY = 6,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum spinpark_status spinpark_status;
#else
typedef uint32_t spinpark_status;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// An element type.
enum spinpark_dtype
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  SPINPARK_DTYPE_F32 = 0,
  SPINPARK_DTYPE_F16 = 1,
  SPINPARK_DTYPE_BF16 = 2,
  SPINPARK_DTYPE_U8 = 3,
  SPINPARK_DTYPE_U32 = 4,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum spinpark_dtype spinpark_dtype;
#else
typedef uint32_t spinpark_dtype;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// How ternary weights are given.
enum spinpark_ternary_layout
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // Floats [experts, n, k], to quantize as BitNet b1.58 does.
  SPINPARK_TERNARY_FLOATS = 0,
  // cortex_rust's bytes. The scale multiplies.
  SPINPARK_TERNARY_CORTEX = 1,
  // Hugging Face's bytes, [experts, ceil(n / 4), k]. The scale divides.
  SPINPARK_TERNARY_HUGGING_FACE = 2,
  // The same, for the linear_class autobitlinear. The scale multiplies.
  SPINPARK_TERNARY_HUGGING_FACE_AUTO = 3,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum spinpark_ternary_layout spinpark_ternary_layout;
#else
typedef uint32_t spinpark_ternary_layout;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// Applied to each output, after the bias.
enum spinpark_activation
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  SPINPARK_ACTIVATION_IDENTITY = 0,
  SPINPARK_ACTIVATION_RELU = 1,
  SPINPARK_ACTIVATION_GELU = 2,
  SPINPARK_ACTIVATION_GELU_TANH = 3,
  SPINPARK_ACTIVATION_SILU = 4,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum spinpark_activation spinpark_activation;
#else
typedef uint32_t spinpark_activation;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// How activations enter a product.
enum spinpark_precision
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // As they are.
  SPINPARK_PRECISION_F32 = 0,
  // Rounded to 8 bits: several times as fast. Only for quantized weights.
  SPINPARK_PRECISION_INT8 = 1,
  // Rounded to bf16: faster where the kernels' name has "+bf16". Only for bf16 weights.
  SPINPARK_PRECISION_BF16 = 2,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum spinpark_precision spinpark_precision;
#else
typedef uint32_t spinpark_precision;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// What is done to each row.
enum spinpark_row_kind
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // exp(x) / sum(exp(x)). A row of -INFINITY gives zeros.
  SPINPARK_ROW_SOFTMAX = 0,
  // x / sqrt(mean(x * x) + epsilon) * weight.
  SPINPARK_ROW_RMS_NORM = 1,
  // (x - mean) / sqrt(variance + epsilon) * weight + bias.
  SPINPARK_ROW_LAYER_NORM = 2,
  // Turns elements i and i + pairs of each head by cos and sin, as in Hugging Face's Llama.
  SPINPARK_ROW_ROTARY_HALVES = 3,
  // The same for elements 2i and 2i + 1, as in GGUF files of Llama.
  SPINPARK_ROW_ROTARY_ADJACENT = 4,
  // activation(x) * up. With SPINPARK_ACTIVATION_SILU it is SwiGLU.
  SPINPARK_ROW_GATED = 5,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum spinpark_row_kind spinpark_row_kind;
#else
typedef uint32_t spinpark_row_kind;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// One layer's keys and values for one sequence. While a call appends to it or truncates it, no
// other may use it.
typedef struct spinpark_kv_cache spinpark_kv_cache;

// Worker threads that spin for a short time after a job, and then park; or the host's threads.
typedef struct spinpark_pool spinpark_pool;

// A buffer for each worker. It serves one job at a time.
typedef struct spinpark_scratch spinpark_scratch;

// Packed weights of any format. They keep no pointer to their source.
typedef struct spinpark_weights spinpark_weights;

// Elements to be read, aligned for their type. Weights, scales, biases and sinks may lie at any
// address, as in a mapped file. Dense weights and blocks are then read in place, and for the
// others the call takes room for a copy.
typedef struct spinpark_array {
  // May be null if `len` is 0.
  const void *data;
  // In elements.
  size_t len;
  // A spinpark_dtype.
  uint32_t dtype;
} spinpark_array;

// A vector for each token and head: [tokens, heads, head_size], of any float type.
typedef struct spinpark_heads {
  // With a stride, it may go on past the last vector.
  struct spinpark_array data;
  size_t tokens;
  size_t heads;
  size_t head_size;
  // In elements. 0 means heads * head_size.
  size_t token_stride;
  // In elements. 0 means head_size.
  size_t head_stride;
} spinpark_heads;

// The same, to be written.
typedef struct spinpark_output {
  void *data;
  size_t len;
  uint32_t dtype;
} spinpark_output;

// y = softmax(scale * q * transpose(K) + mask) * V, for each query and head. Each array may have
// any float type. A query that sees no key gives zeros.
typedef struct spinpark_attention {
  size_t size;
  // Consecutive heads share a head of keys.
  struct spinpark_heads queries;
  // Both are empty if there is a cache. Values may have another head_size than keys.
  struct spinpark_heads keys;
  struct spinpark_heads values;
  // If not null, it has the keys and values.
  const struct spinpark_kv_cache *cache;
  // [queries, query heads, the values' head_size]. It must not overlap an input.
  struct spinpark_output y;
  // 0 means 1 / sqrt(the keys' head_size).
  float scale;
  // If not 0, each scaled score becomes soft_cap * tanh(score / soft_cap), before the mask.
  float soft_cap;
  // If not 0, a query sees no later token. The queries are those of the keys' last tokens.
  uint32_t causal;
  // If not 0, a query sees only tokens that are fewer than this many away from its own.
  size_t window;
  // [queries, keys], or [keys] for every query, added to each head's scores; or empty.
  // -INFINITY hides a key.
  struct spinpark_array mask;
  // If not 0, the mask's rows start this many elements apart.
  size_t mask_stride;
  // For each query head, the score of one more key, whose value is zeros; or empty.
  struct spinpark_array sinks;
  // If not 0, the keys are U8 blocks of ggml's Q8_0 (8) or Q4_0 (2), with strides in bytes.
  uint32_t key_ggml_type;
  // The same for the values.
  uint32_t value_ggml_type;
} spinpark_attention;

typedef struct spinpark_kv_cache_options {
  size_t size;
  // Of keys and values.
  size_t heads;
  size_t key_size;
  // 0 means key_size.
  size_t value_size;
  // The float spinpark_dtype that keys and values are rounded to.
  uint32_t dtype;
  // Room is made at once for this many tokens. Past them, the cache grows.
  size_t capacity;
  // If not 0, keys are rounded to ggml's Q8_0 (8) or Q4_0 (2) instead.
  uint32_t key_ggml_type;
  // The same for values.
  uint32_t value_ggml_type;
  // If not 0, a value is the start of its key, as in latent attention. Only keys are stored.
  size_t latent;
} spinpark_kv_cache_options;

// A stack of matrices, each with `n` outputs and `k` inputs.
typedef struct spinpark_shape {
  size_t n;
  size_t k;
  // In a source, 0 means 1.
  size_t experts;
} spinpark_shape;

// Float weights, which keep their type.
typedef struct spinpark_dense {
  size_t size;
  struct spinpark_shape shape;
  // Row-major [experts, n, k].
  struct spinpark_array data;
  // If not 0, the data is [experts, k, n].
  uint32_t transposed;
  // If not 0, rows start this many elements apart.
  size_t stride;
} spinpark_dense;

// Weights in one of ggml's quantized types, as a GGUF file or a ggml_tensor holds them.
typedef struct spinpark_blocks {
  size_t size;
  // k is a whole number of blocks.
  struct spinpark_shape shape;
  // ggml's number for the type, such as 12 for Q4_K. One that we lack is SPINPARK_UNSUPPORTED.
  uint32_t ggml_type;
  // U8: experts * n rows of blocks.
  struct spinpark_array data;
  // If not 0, rows start this many bytes apart.
  size_t stride;
} spinpark_blocks;

// y = activation(x * transpose(W) + bias). x, y and the bias may each have any float type.
typedef struct spinpark_gemm {
  size_t size;
  // Packed weights, or null if `dense` or `blocks` is set.
  const struct spinpark_weights *weights;
  // The rows of x.
  size_t m;
  // Row-major [m, k].
  struct spinpark_array x;
  // Row-major [m, n], or [m, experts_per_row, n]. It must not overlap an input.
  struct spinpark_output y;
  // If not 0, rows start this many elements apart.
  size_t x_stride;
  size_t y_stride;
  // [n] or [experts, n], or empty.
  struct spinpark_array bias;
  // If not 0, the product gathers: each row of x goes to this many of a stack's experts.
  size_t experts_per_row;
  // When gathering: U32 [m, experts_per_row], in any order.
  struct spinpark_array ids;
  // A spinpark_activation.
  uint32_t activation;
  // A spinpark_precision.
  uint32_t precision;
  // If not 0, the result is added to y.
  uint32_t accumulate;
  // If not 0, the most threads to use.
  size_t max_threads;
  // In place of `weights`, one of these is borrowed: read where it lies, with no copy and no
  // allocation. The result has the same bits as if it were packed.
  const struct spinpark_dense *dense;
  const struct spinpark_blocks *blocks;
} spinpark_gemm;

// Weights `scale * code + bias`, with a scale and a bias for each group along k.
typedef struct spinpark_affine {
  size_t size;
  struct spinpark_shape shape;
  // U32: MLX's bit streams. U8: one code in each. Floats: weights to quantize, as MLX does.
  struct spinpark_array data;
  // For codes: [experts, n, ceil(k / group)], both of one float type. Otherwise empty.
  struct spinpark_array scales;
  struct spinpark_array biases;
  // 2 to 6, or 8. 0 means 4.
  uint32_t bits;
  // 32, 64 or 128. 0 means 64.
  uint32_t group;
} spinpark_affine;

// Weights that are -1, 0 or +1, times a scale for each matrix.
typedef struct spinpark_ternary {
  size_t size;
  struct spinpark_shape shape;
  // A spinpark_ternary_layout.
  uint32_t layout;
  struct spinpark_array data;
  // For bytes: one for each expert. Otherwise empty.
  struct spinpark_array scales;
} spinpark_ternary;

// Weights of any format. Set one pointer, and leave the others null.
typedef struct spinpark_source {
  size_t size;
  const struct spinpark_dense *dense;
  const struct spinpark_affine *affine;
  const struct spinpark_ternary *ternary;
  const struct spinpark_blocks *blocks;
} spinpark_source;

typedef struct spinpark_pool_options {
  size_t size;
  // The caller is one of them. 0 is one for each core that may be used.
  size_t threads;
  // If not 0, workers are pinned to the CPUs of the caller's affinity mask.
  uint32_t pin;
  // How long an idle worker polls before it parks. 0 is the default, and 1 parks almost at once.
  uint64_t spin_nanoseconds;
  // Each worker's stack, in bytes. 0 is 8 MiB, or a default pthread's if that is more.
  size_t stack_size;
} spinpark_pool_options;

typedef void (*spinpark_task)(void *context, size_t task, size_t worker);

// Calls `task(context, index, worker)` once for each index below `tasks`, in any order and on any
// threads, and returns when all are done. `worker` is below the host's `threads`, and no two tasks
// of one call run at once with the same. Threads that share the pool may call this at once.
typedef void (*spinpark_host_run)(void *state, size_t tasks, spinpark_task task, void *context);

// The host's own threads.
typedef struct spinpark_host {
  size_t size;
  // How many run a job's tasks, from 1 to 1024.
  size_t threads;
  spinpark_host_run run;
  // Passed to `run`. It may be null.
  void *state;
} spinpark_host;

typedef void (*spinpark_scratch_task)(void *context, size_t task, void *buffer);

// For each token in turn, and each head's state S: S = exp(gate) * S, then
// S += beta * (value - S * key) * transpose(key), then y = scale * S * query.
typedef struct spinpark_delta_rule {
  size_t size;
  struct spinpark_heads queries;
  // Of the queries' shape.
  struct spinpark_heads keys;
  // Consecutive heads share a head of queries and keys.
  struct spinpark_heads values;
  // Both are F32 [tokens, value heads].
  struct spinpark_array gates;
  struct spinpark_array betas;
  // F32 [value heads, the values' head_size, the keys' head_size], which is read and advanced. A
  // sequence starts from zeros.
  struct spinpark_output state;
  // Of the values' shape, and any float type. Neither it nor the state may overlap another array.
  struct spinpark_output y;
  // 0 means 1 / sqrt(the keys' head_size).
  float scale;
  // If not 0, value head h takes key head h % key heads, as in GGUF files.
  uint32_t tiled;
} spinpark_delta_rule;

// y[t][c] = activation(the sum of weights[c][i] * x[t + i][c]), for i below the width. All is F32.
typedef struct spinpark_causal_conv {
  size_t size;
  size_t tokens;
  // From 1 to 8.
  size_t width;
  // [width - 1 + tokens, channels]. It starts with the tokens before those of y, or with zeros.
  struct spinpark_array x;
  // [channels, width].
  struct spinpark_array weights;
  // [tokens, channels]. It must not overlap an input.
  struct spinpark_output y;
  // A spinpark_activation.
  uint32_t activation;
  // If not 0, x is [channels, width - 1 + tokens].
  uint32_t transposed;
} spinpark_causal_conv;

// An operation on each row of a matrix. The fields that its kind has no use for must be zero.
typedef struct spinpark_row_op {
  size_t size;
  // A spinpark_row_kind.
  uint32_t kind;
  size_t rows;
  size_t columns;
  // Row-major [rows, columns], of any float type.
  struct spinpark_array x;
  // Likewise. It is either the same array as x, or overlaps no input.
  struct spinpark_output y;
  // For the norms: [columns], of any float type.
  struct spinpark_array weight;
  // For the layer norm: like the weight, or empty.
  struct spinpark_array bias;
  // For the norms.
  float epsilon;
  // For the rotations: a row is one token's heads, each of this size.
  size_t head_size;
  // For the rotations: F32 [rows, pairs]. A head's elements past those pairs stay.
  struct spinpark_array cos;
  struct spinpark_array sin;
  // For the gate: a spinpark_activation.
  uint32_t activation;
  // For the gate: [rows, columns], of any float type.
  struct spinpark_array up;
} spinpark_row_op;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.2.0". SPINPARK_VERSION is the header's.
const char *spinpark_version(void);

// Computes attention. It can be called inside a task. A query's result has the same bits whatever
// the CPU, the thread count and the other queries.
spinpark_status spinpark_attention_run(const struct spinpark_pool *pool,
                                       const struct spinpark_attention *attention);

// Makes an empty cache.
spinpark_status spinpark_kv_cache_create(const struct spinpark_kv_cache_options *options,
                                         struct spinpark_kv_cache **out);

// Frees a cache.
spinpark_status spinpark_kv_cache_destroy(struct spinpark_kv_cache *cache);

// Copies tokens to the cache's end. For a latent cache, `values` is null.
spinpark_status spinpark_kv_cache_append(struct spinpark_kv_cache *cache,
                                         const struct spinpark_heads *keys,
                                         const struct spinpark_heads *values);

// Keeps at most the first `tokens`, and the room for the others.
spinpark_status spinpark_kv_cache_truncate(struct spinpark_kv_cache *cache, size_t tokens);

// Gives the number of tokens.
spinpark_status spinpark_kv_cache_len(const struct spinpark_kv_cache *cache, size_t *out);

// Computes a product. It can be called inside a task. A row's result has the same bits whatever
// the CPU, the thread count and the other rows.
spinpark_status spinpark_gemm_run(const struct spinpark_pool *pool,
                                  const struct spinpark_gemm *product);

// Frees the buffers that are kept between products, but for those in use. Threads share them.
void spinpark_release_workspace(void);

// Why this thread's last failed call failed. Never null; valid until its next failure.
const char *spinpark_last_error(void);

// Packs float weights.
spinpark_status spinpark_pack_dense(const struct spinpark_pool *pool,
                                    const struct spinpark_dense *source,
                                    struct spinpark_weights **out);

// Packs group-affine weights.
spinpark_status spinpark_pack_affine(const struct spinpark_pool *pool,
                                     const struct spinpark_affine *source,
                                     struct spinpark_weights **out);

// Packs ternary weights.
spinpark_status spinpark_pack_ternary(const struct spinpark_pool *pool,
                                      const struct spinpark_ternary *source,
                                      struct spinpark_weights **out);

// Packs ggml's blocks. Every weight keeps its value.
spinpark_status spinpark_pack_blocks(const struct spinpark_pool *pool,
                                     const struct spinpark_blocks *source,
                                     struct spinpark_weights **out);

// Gives the bytes that spinpark_pack_into needs on this CPU. Only the source's shape, options and
// types count, so its arrays may be empty.
spinpark_status spinpark_packed_bytes(const struct spinpark_source *source, size_t *out);

// Packs into the `bytes` at `memory`, which need no alignment and must not overlap the source.
// They must stay in place and unchanged for as long as calls use the weights.
spinpark_status spinpark_pack_into(const struct spinpark_pool *pool,
                                   const struct spinpark_source *source,
                                   void *memory,
                                   size_t bytes,
                                   struct spinpark_weights **out);

// Starts a pool.
spinpark_status spinpark_pool_create(const struct spinpark_pool_options *options,
                                     struct spinpark_pool **out);

// Makes a pool that starts no thread, and gives its jobs to the host. It works wherever a pool does.
spinpark_status spinpark_pool_create_on_host(const struct spinpark_host *host,
                                             struct spinpark_pool **out);

// Stops the workers, and frees the pool. The last pool also frees the buffers kept between products.
spinpark_status spinpark_pool_destroy(struct spinpark_pool *pool);

// Gives the number of threads, the caller included. Worker indices are below it.
spinpark_status spinpark_pool_threads(const struct spinpark_pool *pool, size_t *out);

// Makes the workers park now, to free the CPUs. The next job wakes them. It leaves a host's alone.
spinpark_status spinpark_pool_park(const struct spinpark_pool *pool);

// Has the workers spinning for the job that follows, and returns at once. It leaves a host's alone.
spinpark_status spinpark_pool_wake(const struct spinpark_pool *pool);

// Calls `task` once for each index below `tasks`, and returns when all are done. No two run at
// once as the same worker. Tasks must not wait for one another. Idle workers help a run inside one.
// Each starts in the caller's floating-point mode. `context` may be null.
spinpark_status spinpark_pool_run(const struct spinpark_pool *pool,
                                  size_t tasks,
                                  spinpark_task task,
                                  void *context);

// Makes a scratch, which allocates on first use.
spinpark_status spinpark_scratch_create(struct spinpark_scratch **out);

// Frees a scratch.
spinpark_status spinpark_scratch_destroy(struct spinpark_scratch *scratch);

// As spinpark_pool_run, but each task has a buffer of `bytes` to itself, aligned to 64. It holds
// zeros when it is new or has grown, and otherwise what earlier tasks left.
spinpark_status spinpark_scratch_run(const struct spinpark_scratch *scratch,
                                     const struct spinpark_pool *pool,
                                     size_t tasks,
                                     size_t bytes,
                                     spinpark_scratch_task task,
                                     void *context);

// It can be called inside a task. A token's result and the state have the same bits whatever the
// CPU and the thread count, in a prompt or alone.
spinpark_status spinpark_delta_rule_run(const struct spinpark_pool *pool,
                                        const struct spinpark_delta_rule *rule);

// It can be called inside a task, and gives the same bits in the same cases.
spinpark_status spinpark_causal_conv_run(const struct spinpark_pool *pool,
                                         const struct spinpark_causal_conv *conv);

// Computes in f32. It can be called inside a task. A row's result has the same bits whatever the
// CPU, the thread count and the other rows.
spinpark_status spinpark_row_op_run(const struct spinpark_pool *pool,
                                    const struct spinpark_row_op *op);

// Frees weights. Memory that was given to spinpark_pack_into stays the caller's.
spinpark_status spinpark_weights_destroy(struct spinpark_weights *weights);

// Gives the weights' shape.
spinpark_status spinpark_weights_shape(const struct spinpark_weights *weights,
                                       struct spinpark_shape *out);

// Writes one output's k weights, as floats. In a stack, `row` counts on through the experts.
spinpark_status spinpark_weights_read_row(const struct spinpark_weights *weights,
                                          size_t row,
                                          struct spinpark_output out);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SPINPARK_H */
