// Describing ggml's nodes to the Rust half, and choosing which to offer it.
#include <string.h>

#include "shim.h"

static bool computes_nothing(const struct ggml_tensor *node) {
    enum ggml_op op = node->op;
    return op == GGML_OP_NONE || op == GGML_OP_VIEW || op == GGML_OP_RESHAPE || op == GGML_OP_PERMUTE || op == GGML_OP_TRANSPOSE;
}

// Weights that lie elsewhere are packed for every call, so we leave activations, inputs and the KV
// cache to ggml. What remains is a leaf not yet allocated, as in ggml's own tests.
static bool multiplies_weights(const struct ggml_tensor *node) {
    // The second parameter is a hint that a faster transform than a product exists.
    if (node->op_params[1]) return false;
    const struct ggml_tensor *weights = whole(node->src[0]);
    if (weights->buffer) return weights->buffer->buft == &weight_buffer_type;
    return weights->op == GGML_OP_NONE && !(weights->flags & GGML_TENSOR_FLAG_INPUT);
}

// With the token embedding, llama.cpp gives us one tensor for it and a tied output matrix. Other
// tables stay in the host's memory, unless they have followed a weight here, as a LoRA's do.
static bool looks_up_weights(const struct ggml_tensor *node) {
    const struct ggml_tensor *table = node->src[0];
    if (store_of(table)) return true;
    return table->buffer && table->buffer->buft == &weight_buffer_type && !strcmp(table->name, "token_embd.weight");
}

// After the three floats come a precision and a bound on the keys seen, which are both only hints.
static bool has_known_parameters(const struct ggml_tensor *node) {
    for (size_t i = 5; i < sizeof node->op_params / sizeof *node->op_params; i++) {
        if (node->op_params[i]) return false;
    }
    return true;
}

static const struct claim {
    enum ggml_op theirs;
    enum spinpark_op ours;
    int inputs;
    bool (*wanted)(const struct ggml_tensor *);
} CLAIMS[] = {
    {GGML_OP_MUL_MAT, SPINPARK_MUL_MAT, 2, multiplies_weights},
    {GGML_OP_MUL_MAT_ID, SPINPARK_MUL_MAT_ID, 3, multiplies_weights},
    {GGML_OP_GET_ROWS, SPINPARK_GET_ROWS, 2, looks_up_weights},
    {GGML_OP_FLASH_ATTN_EXT, SPINPARK_FLASH_ATTN_EXT, 6, has_known_parameters},
};

static const struct claim *claim_on(const struct ggml_tensor *node) {
    for (size_t i = 0; i < sizeof CLAIMS / sizeof *CLAIMS; i++) {
        // A further input would mean something that we do not know of.
        if (CLAIMS[i].theirs == node->op && !node->src[CLAIMS[i].inputs]) return &CLAIMS[i];
    }
    return NULL;
}

static struct spinpark_tensor describe_tensor(const struct ggml_tensor *tensor) {
    if (!tensor) return (struct spinpark_tensor){.present = false};
    struct spinpark_tensor described = {
        .present = true,
        .type_id = tensor->type,
        .contiguous = host.ggml_is_contiguous(tensor),
        .data = tensor->data,
        .bytes = host.ggml_nbytes(tensor),
        .store = store_of(tensor),
    };
    for (int axis = 0; axis < 4; axis++) {
        described.shape[axis] = tensor->ne[axis];
        described.strides[axis] = tensor->nb[axis];
    }
    if (described.store) described.place = place_of(tensor, 0);
    return described;
}

static struct spinpark_node describe_node(const struct claim *claim, const struct ggml_tensor *node) {
    struct spinpark_node described = {.op = claim->ours, .result = describe_tensor(node)};
    for (int i = 0; i < claim->inputs; i++) described.inputs[i] = describe_tensor(node->src[i]);
    memcpy(described.parameters, node->op_params, sizeof described.parameters);
#ifdef HAS_SOURCE_PRECISION
    if (claim->wanted == multiplies_weights) {
        enum ggml_prec narrowest = host.ggml_prec_get_src(node, 1);
        described.wide_activations = narrowest != GGML_PREC_UNDEFINED && narrowest < GGML_PREC_Q8;
    }
#endif
    return described;
}

// Only a weight that is being placed needs room. It has an empty buffer of our type.
static bool has_room_for(const struct ggml_tensor *tensor) {
    bool is_being_placed = tensor->buffer && tensor->buffer->buft == &weight_buffer_type && !store_of(tensor);
    return !is_being_placed || spinpark_ggml_admits(tensor->name, host.ggml_nbytes(tensor));
}

bool supports_node(const struct ggml_tensor *node) {
    const struct claim *claim = claim_on(node);
    bool taken = false;
    if (claim && claim->wanted(node)) {
        struct spinpark_node described = describe_node(claim, node);
        taken = spinpark_ggml_supports(&described) && has_room_for(whole(node->src[0]));
    }
    // llama.cpp also reads embeddings outside any graph.
    if (taken && node->op != GGML_OP_GET_ROWS) return true;
    // The scheduler asks about every use of a weight before it runs a graph, views included.
    for (int i = 0; i < GGML_MAX_SRC; i++) {
        const struct spinpark_store *store = node->src[i] ? store_of(node->src[i]) : NULL;
        if (store) spinpark_ggml_store_keep_original(store, place_of(node->src[i], 0));
    }
    return taken || computes_nothing(node);
}

bool compute_node(struct spinpark_runner *runner, const struct ggml_tensor *node, size_t threads) {
#ifdef HAS_COMPUTE_FLAG
    if (!(node->flags & GGML_TENSOR_FLAG_COMPUTE)) return true;
#endif
    const struct claim *claim = claim_on(node);
    if (!claim) return computes_nothing(node);
    struct spinpark_node described = describe_node(claim, node);
    return spinpark_ggml_runner_compute(runner, &described, threads);
}
