// Keeps a model loaded, and times a burst of work for each line on stdin. Run by `speed.py`.
// Usage: turns MODEL THREADS PROMPT_TOKENS SEQUENCES CACHE_TYPE on|off
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "llama.h"

enum { BURST_TOKENS = 4, MOST_BURSTS = 256 };

static void quiet(enum ggml_log_level level, const char *text, void *data) {
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

// Appends `count` tokens to each sequence, from the position `first` on.
static void decode(struct llama_context *context, int sequences, int first, int count) {
    struct llama_batch batch = llama_batch_init(sequences * count, 0, 1);
    int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
    for (int i = 0; i < sequences * count; i++, batch.n_tokens++) {
        batch.token[i] = rand() % vocabulary, batch.pos[i] = first + i / sequences;
        batch.n_seq_id[i] = 1, batch.seq_id[i][0] = i % sequences, batch.logits[i] = i / sequences == count - 1;
    }
    if (llama_decode(context, batch)) exit(1);
    llama_synchronize(context);
    llama_batch_free(batch);
}

int main(int argc, char **argv) {
    if (argc != 7) return 2;
    int64_t start = (ggml_time_init(), ggml_time_us());
    int prompt = atoi(argv[3]), sequences = atoi(argv[4]);
    llama_log_set(quiet, NULL);
    llama_backend_init();
    struct llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    struct llama_context_params options = llama_context_default_params();
    options.n_threads = options.n_threads_batch = atoi(argv[2]);
    // A recurrent state cannot go back to the prompt's end, so there each burst follows the last.
    int bursts = model && (llama_model_is_hybrid(model) || llama_model_is_recurrent(model)) ? MOST_BURSTS : 1;
    options.n_ctx = options.n_batch = sequences * (prompt + bursts * BURST_TOKENS);
    // As in a default llama-server.
    options.n_seq_max = sequences, options.kv_unified = true;
    for (enum ggml_type type = 0; type < GGML_TYPE_COUNT; type++) {
        if (!strcmp(ggml_type_name(type), argv[5])) options.type_k = options.type_v = type;
    }
    options.flash_attn_type = strcmp(argv[6], "on") ? LLAMA_FLASH_ATTN_TYPE_DISABLED : LLAMA_FLASH_ATTN_TYPE_ENABLED;
    struct llama_context *context = model ? llama_init_from_model(model, options) : NULL;
    if (!context) return 1;

    decode(context, 1, 0, 1);
    char line[16];
    for (double tokens = 1;; ) {
        printf("%g\n", tokens * 1e6 / (ggml_time_us() - start));
        fflush(stdout);
        if (!fgets(line, sizeof line, stdin)) return 0;
        bool is_prompt = !strcmp(line, "prompt\n");
        for (int i = 0; i < sequences; i++) llama_memory_seq_rm(llama_get_memory(context), i, is_prompt ? 0 : prompt, -1);
        int next = llama_memory_seq_pos_max(llama_get_memory(context), 0) + 1;
        start = ggml_time_us();
        if (is_prompt) decode(context, sequences, 0, prompt);
        for (int i = 0; !is_prompt && i < BURST_TOKENS; i++) decode(context, sequences, next + i, 1);
        tokens = sequences * (is_prompt ? prompt : BURST_TOKENS);
    }
}
