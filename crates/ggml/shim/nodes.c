// Describing ggml's nodes to the Rust half, and choosing which to offer it.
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

static const struct claim {
    enum ggml_op theirs;
    enum spinpark_op ours;
    int inputs;
    bool (*wanted)(const struct ggml_tensor *);
} CLAIMS[] = {
    {GGML_OP_MUL_MAT, SPINPARK_MUL_MAT, 2, multiplies_weights},
    {GGML_OP_MUL_MAT_ID, SPINPARK_MUL_MAT_ID, 3, multiplies_weights},
};

static const struct claim *claim_on(const struct ggml_tensor *node) {
    for (size_t i = 0; i < sizeof CLAIMS / sizeof *CLAIMS; i++) {
        // A further input would mean something that we do not know of.
        if (CLAIMS[i].theirs == node->op && !node->src[CLAIMS[i].inputs]) return &CLAIMS[i];
    }
    return NULL;
}

static struct spinpark_tensor describe_tensor(const struct ggml_tensor *tensor) {
    struct spinpark_tensor described = {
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
#ifdef HAS_SOURCE_PRECISION
    enum ggml_prec narrowest = host.ggml_prec_get_src(node, 1);
    described.wide_activations = narrowest != GGML_PREC_UNDEFINED && narrowest < GGML_PREC_Q8;
#endif
    return described;
}

bool supports_node(const struct ggml_tensor *node) {
    const struct claim *claim = claim_on(node);
    if (claim && claim->wanted(node)) {
        struct spinpark_node described = describe_node(claim, node);
        if (spinpark_ggml_supports(&described)) return true;
    }
    // The scheduler asks about every use of a weight before it runs a graph, views included.
    for (int i = 0; i < GGML_MAX_SRC; i++) {
        const struct spinpark_store *store = node->src[i] ? store_of(node->src[i]) : NULL;
        if (store) spinpark_ggml_store_keep_original(store, place_of(node->src[i], 0));
    }
    return computes_nothing(node);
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
