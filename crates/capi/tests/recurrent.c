// The gated delta rule and its convolution, on numbers whose results are exact.
#include "check.h"

int main(void) {
    spinpark_pool *pool = new_pool(2);

    // Two tokens, two heads of keys and four of values, with one number of state each.
    float queries[] = {1, 2, 1, 2}, keys[] = {1, 1, 1, 1}, values[] = {4, 4, 4, 4, 8, 8, 8, 8};
    float gates[8] = {0}, betas[] = {1, 1, 1, 1, 0.5f, 0.5f, 0.5f, 0}, state[4] = {0}, y[8];
    spinpark_delta_rule rule = {
        sizeof rule, {F32(queries), 2, 2, 1}, {F32(keys), 2, 2, 1}, {F32(values), 2, 4, 1}, F32(gates), F32(betas), F32(state), F32(y),
    };
    OK(spinpark_delta_rule_run(pool, &rule));
    assert(!memcmp(y, (float[]){4, 4, 8, 8, 6, 6, 12, 8}, sizeof y) && !memcmp(state, (float[]){6, 6, 6, 4}, sizeof state));
    rule.tiled = 1, rule.scale = 0.5f;
    OK(spinpark_delta_rule_run(pool, &rule));
    assert(!memcmp(y, (float[]){2, 4, 2, 4, 3, 6, 3, 4}, sizeof y));
    rule.state.data = y;
    INVALID(spinpark_delta_rule_run(pool, &rule), "overlap");
    rule.state.dtype = SPINPARK_DTYPE_F16;
    INVALID(spinpark_delta_rule_run(pool, &rule), "state.dtype");

    float x[] = {1, 2, 3, 4, 5, 6}, weights[] = {10, 1, -10, 1}, sums[4];
    spinpark_causal_conv conv = {sizeof conv, 2, 2, F32(x), F32(weights), F32(sums)};
    OK(spinpark_causal_conv_run(pool, &conv));
    assert(!memcmp(sums, (float[]){13, -16, 35, -34}, sizeof sums));
    conv.transposed = 1, conv.activation = SPINPARK_ACTIVATION_RELU;
    OK(spinpark_causal_conv_run(pool, &conv));
    assert(sums[0] == 12 && sums[1] == 0 && sums[2] == 23 && sums[3] == 0);
    conv.width = 9;
    INVALID(spinpark_causal_conv_run(pool, &conv), "width is 9");
    OK(spinpark_pool_destroy(pool));
}
