// Compares a model's logits, and where its weights are, before and after the library is loaded.
// Usage: logits BACKEND MODEL [LORA]
#include "model.h"

struct seen {
    int products, fused_attentions;
    // Of the weights that are in a copy, and of the buffer that holds them.
    size_t copied_bytes, buffer_bytes;
    // Of the weights that a callback can read.
    unsigned digest;
};

static bool inspect(struct ggml_tensor *node, bool asking, void *data) {
    struct seen *seen = data;
    seen->fused_attentions += node->op == GGML_OP_FLASH_ATTN_EXT;
    if ((node->op != GGML_OP_MUL_MAT && node->op != GGML_OP_MUL_MAT_ID) || !strstr(node->src[0]->name, ".weight")) return false;
    const struct ggml_tensor *weights = node->src[0];
    seen->products++;
    if (ggml_backend_buffer_is_host(weights->buffer)) {
        unsigned first;
        ggml_backend_tensor_get(weights, &first, 0, sizeof first);
        seen->digest = 31 * seen->digest + first;
    } else {
        seen->copied_bytes += ggml_nbytes(weights);
        seen->buffer_bytes = ggml_backend_buffer_get_size(weights->buffer);
    }
    return false;
}

static struct seen inspected(struct llama_model *model, const char *lora, logits out) {
    struct seen seen = {0};
    struct llama_context_params options = on_threads(2);
    options.cb_eval = inspect;
    options.cb_eval_user_data = &seen;
    evaluate(model, lora, options, out);
    return seen;
}

int main(int argc, char **argv) {
    CHECK(argc == 3 || argc == 4);
    const char *backend = argv[1], *path = argv[2], *lora = argv[3];
    static logits stock, ours, other;
    struct llama_model_params usual = llama_model_default_params(), unmapped = usual, in_place = usual;
    unmapped.load_mode = LLAMA_LOAD_MODE_NONE;
    in_place.use_extra_bufts = false;
    llama_log_set(log_errors, NULL);
    llama_backend_init();

    struct llama_model *model = load(path, usual);
    struct seen before = inspected(model, lora, stock);
    size_t devices = ggml_backend_dev_count();
    CHECK(ggml_backend_load(backend) && ggml_backend_dev_count() == devices);
    // What ggml has repacked itself stays with it.
    evaluate(model, lora, on_threads(2), other);
    check_near(path, other, stock);
    llama_model_free(model);

    struct llama_model *first = load(path, usual), *second = load(path, unmapped), *third = load(path, in_place);
    struct seen after = inspected(first, lora, ours);
    check_near(path, ours, stock);
    CHECK(after.products > 0 && after.products == before.products && after.digest == before.digest);
    CHECK(after.fused_attentions > 0 && after.fused_attentions == before.fused_attentions);
    CHECK(after.copied_bytes == before.copied_bytes && after.buffer_bytes <= 1.03 * before.buffer_bytes);
    CHECK((after.copied_bytes > 0) == (strstr(path, "-Q4") != NULL));
    llama_model_free(first);

    CHECK(inspected(second, lora, other).products == before.products && !memcmp(ours, other, sizeof ours));
    CHECK(inspected(third, lora, other).copied_bytes == 0 && !memcmp(ours, other, sizeof ours));
    evaluate(third, lora, on_threads(1), other);
    CHECK(!memcmp(ours, other, sizeof ours));
}
