// Checks that a sequence's logits have the same bits however it reaches the model.
// Usage: same_logits BACKEND MODEL
#include <string.h>

#include "check.h"
#include "llama.h"
#include "log.h"

// The sequence crosses two blocks of keys, and the first step by which llama.cpp pads its cache.
enum { TOKENS = 270, CACHED = 150, CELLS = 1536, SLOTS = 3, MOST_BATCH = 512 };

// `OURS` and `FORK` are given the sequence. `OTHER` is given other tokens.
enum slot { OTHER, OURS, FORK };

struct run {
    struct llama_context *context;
    struct llama_batch batch;
    int vocabulary;
    llama_pos lengths[SLOTS];
    float *logits;
};

static llama_token token_at(const struct run *run, bool ours, llama_pos position) {
    return (position * position / 3 + position * (ours ? 37 : 11) + 5) % run->vocabulary;
}

static void add_tokens(struct run *run, enum slot slot, bool ours, int count) {
    for (struct llama_batch *batch = &run->batch; count > 0 && run->lengths[slot] < TOKENS; count--) {
        int i = batch->n_tokens++;
        batch->pos[i] = run->lengths[slot]++;
        batch->token[i] = token_at(run, ours, batch->pos[i]);
        batch->n_seq_id[i] = 1;
        batch->seq_id[i][0] = slot;
        batch->logits[i] = ours;
    }
}

static void add(struct run *run, enum slot slot, int count) { add_tokens(run, slot, slot != OTHER, count); }

static void decode(struct run *run) {
    CHECK(!llama_decode(run->context, run->batch));
    for (int i = 0; i < run->batch.n_tokens; i++) {
        if (!run->batch.logits[i]) continue;
        memcpy(run->logits + run->batch.pos[i] * run->vocabulary, llama_get_logits_ith(run->context, i), run->vocabulary * sizeof(float));
    }
    run->batch.n_tokens = 0;
}

static void feed(struct run *run, enum slot slot, int count) {
    add(run, slot, count);
    decode(run);
}

static void cut_back(struct run *run, enum slot slot, llama_pos length) {
    CHECK(llama_memory_seq_rm(llama_get_memory(run->context), slot, length, -1));
    run->lengths[slot] = length;
}

static void alone(struct run *run) { feed(run, OURS, TOKENS); }

// Batches with both slots, in equal and unequal shares.
static void beside_another(struct run *run) {
    feed(run, OTHER, 37);
    for (int step = 0; run->lengths[OURS] < TOKENS; step++) {
        add(run, OTHER, step % 3 ? 1 : 5);
        feed(run, OURS, step % 2 ? 1 : 30);
    }
}

static void from_cached_prefix(struct run *run) {
    add(run, OURS, CACHED);
    add_tokens(run, OURS, false, 20);
    decode(run);
    cut_back(run, OURS, CACHED);
    feed(run, OURS, TOKENS);
}

static void restored_to_another_slot(struct run *run) {
    feed(run, OURS, CACHED);
    size_t size = llama_state_seq_get_size(run->context, OURS);
    uint8_t *state = malloc(size);
    CHECK(state && llama_state_seq_get_data(run->context, state, size, OURS) == size);
    cut_back(run, OURS, 0);
    feed(run, OTHER, 21);
    CHECK(llama_state_seq_set_data(run->context, state, size, FORK) == size);
    free(state);
    run->lengths[FORK] = CACHED;
    feed(run, FORK, TOKENS);
}

static void forked(struct run *run) {
    feed(run, OURS, CACHED);
    llama_memory_seq_cp(llama_get_memory(run->context), OURS, FORK, -1, -1);
    run->lengths[FORK] = CACHED;
    for (int count = 2; run->lengths[FORK] < TOKENS; count *= 4) {
        add_tokens(run, OURS, false, 1);
        feed(run, FORK, count);
    }
}

// In a unified cache, later tokens then fill cells before those of earlier ones.
static void after_another_ends(struct run *run) {
    feed(run, OTHER, 37);
    feed(run, OURS, CACHED);
    cut_back(run, OTHER, 0);
    feed(run, OURS, TOKENS);
}

struct setting {
    const char *name;
    void (*drive)(struct run *);
    int threads, micro_batch;
    bool unified;
};

static float *evaluate(struct llama_model *model, struct setting setting) {
    struct llama_context_params options = llama_context_default_params();
    options.n_ctx = CELLS;
    options.n_seq_max = SLOTS;
    options.n_batch = MOST_BATCH;
    options.n_ubatch = setting.micro_batch;
    options.n_threads = options.n_threads_batch = setting.threads;
    options.kv_unified = setting.unified;
    options.swa_full = true;
    int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    struct run run = {
        .context = llama_init_from_model(model, options),
        .batch = llama_batch_init(MOST_BATCH, 0, 1),
        .vocabulary = vocabulary,
        .logits = calloc(TOKENS * vocabulary, sizeof(float)),
    };
    CHECK(run.context && run.logits);
    setting.drive(&run);
    llama_batch_free(run.batch);
    llama_free(run.context);
    return run.logits;
}

// How many of the first tokens must keep their bits.
static int promised(const struct llama_model *model, struct setting setting) {
    // Both leave out the keys that are behind a window, which moves the others.
    int window = llama_model_n_swa(model);
    if (window && (setting.unified || setting.drive == restored_to_another_slot)) return window;
    return setting.unified && setting.drive == after_another_ends ? CACHED : TOKENS;
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    llama_log_set(log_errors, NULL);
    llama_backend_init();
    CHECK(ggml_backend_load(argv[1]));
    struct llama_model *model = llama_model_load_from_file(argv[2], llama_model_default_params());
    CHECK(model);
    size_t vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));

#define SETTING(drive, threads, micro_batch, unified) {#drive, drive, threads, micro_batch, unified}
#define IN_BOTH_CACHES(drive) SETTING(drive, 2, 64, false), SETTING(drive, 2, 64, true)
    const struct setting reference = SETTING(alone, 1, MOST_BATCH, false), settings[] = {
        SETTING(alone, 2, 1, false),        SETTING(alone, 3, 7, true),
        SETTING(alone, 4, 130, false),      IN_BOTH_CACHES(beside_another),
        IN_BOTH_CACHES(from_cached_prefix), IN_BOTH_CACHES(restored_to_another_slot),
        IN_BOTH_CACHES(forked),             IN_BOTH_CACHES(after_another_ends),
    };
    float *expected = evaluate(model, reference);
    bool passed = true;
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        struct setting setting = settings[i];
        float *actual = evaluate(model, setting);
        int same = 0;
        while (same < TOKENS && !memcmp(actual + same * vocabulary, expected + same * vocabulary, vocabulary * sizeof(float))) same++;
        // Where the bits may differ, only roundings do.
        double error = squared_error(actual, expected, TOKENS * vocabulary);
        passed &= same >= promised(model, setting) && error < 1e-2;
        printf("%s: %s, -t %d -ub %d%s: %d of %d tokens the same, squared error %.1e\n", argv[2], setting.name, setting.threads,
               setting.micro_batch, setting.unified ? " -kvu" : "", same, TOKENS, error);
        free(actual);
    }
    free(expected);
    llama_model_free(model);
    CHECK(passed);
}
