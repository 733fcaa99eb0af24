// The row operations, against their definitions in double precision.
#include <math.h>
#include <stdio.h>

#include "check.h"

enum { ROWS = 400, COLUMNS = 60, HEAD_SIZE = 20, PAIRS = 8 };

static spinpark_pool *pool;
static float x[ROWS * COLUMNS], y[ROWS * COLUMNS], up[ROWS * COLUMNS], weight[COLUMNS], bias[COLUMNS];
static float cosines[ROWS * PAIRS], sines[ROWS * PAIRS];

static spinpark_row_op operation(uint32_t kind) {
    spinpark_row_op op = {sizeof op, kind, ROWS, COLUMNS, F32(x), F32(y)};
    if (kind == SPINPARK_ROW_RMS_NORM || kind == SPINPARK_ROW_LAYER_NORM) op.weight = (spinpark_array)F32(weight), op.epsilon = 0.25f;
    if (kind == SPINPARK_ROW_LAYER_NORM) op.bias = (spinpark_array)F32(bias);
    if (kind == SPINPARK_ROW_ROTARY_HALVES || kind == SPINPARK_ROW_ROTARY_ADJACENT)
        op.head_size = HEAD_SIZE, op.cos = (spinpark_array)F32(cosines), op.sin = (spinpark_array)F32(sines);
    if (kind == SPINPARK_ROW_GATED) op.up = (spinpark_array)F32(up), op.activation = SPINPARK_ACTIVATION_SILU;
    return op;
}

static double turned(int row, int column, int adjacent) {
    const float *own = &x[row * COLUMNS + column];
    int place = column % HEAD_SIZE, distance = adjacent ? 1 : PAIRS;
    if (place >= 2 * PAIRS) return *own;
    int angle = row * PAIRS + (adjacent ? place / 2 : place % PAIRS);
    double partner = place / distance % 2 ? own[-distance] : -own[distance];
    return (double)*own * cosines[angle] + partner * sines[angle];
}

static double expected(const spinpark_row_op *op, int row, int column) {
    const float *values = &x[row * COLUMNS];
    double own = values[column], mean = 0, squares = 0, powers = 0;
    for (int i = 0; i < COLUMNS; i++)
        mean += values[i] / (double)COLUMNS, squares += pow(values[i], 2) / COLUMNS, powers += exp(values[i]);
    switch (op->kind) {
    case SPINPARK_ROW_SOFTMAX: return exp(own) / powers;
    case SPINPARK_ROW_RMS_NORM: return own / sqrt(squares + op->epsilon) * weight[column];
    case SPINPARK_ROW_LAYER_NORM:
        return (own - mean) / sqrt(squares - mean * mean + op->epsilon) * weight[column] + (op->bias.data ? bias[column] : 0);
    case SPINPARK_ROW_GATED: return own / (1 + exp(-own)) * up[row * COLUMNS + column];
    default: return turned(row, column, op->kind == SPINPARK_ROW_ROTARY_ADJACENT);
    }
}

static void matches_apart_in_place_and_from_halves(spinpark_row_op op) {
    static float apart[LEN(y)];
    static uint16_t halves[LEN(x)];
    memset(y, 0xff, sizeof y);
    OK(spinpark_row_op_run(pool, &op));
    for (size_t i = 0; i < LEN(y); i++) assert(fabs(y[i] - expected(&op, i / COLUMNS, i % COLUMNS)) < 5e-6);
    memcpy(apart, y, sizeof y);

    memcpy(y, x, sizeof y);
    op.x.data = y;
    OK(spinpark_row_op_run(pool, &op));
    assert(!memcmp(apart, y, sizeof y));

    memset(y, 0xff, sizeof y);
    op.x = as_bf16(x, LEN(x), halves);
    OK(spinpark_row_op_run(pool, &op));
    assert(!memcmp(apart, y, sizeof y));
}

#define WRONG(kind, change, text)                            \
    do {                                                     \
        spinpark_row_op op = operation(SPINPARK_ROW_##kind); \
        change;                                              \
        INVALID(spinpark_row_op_run(pool, &op), text);       \
    } while (0)

static void wrong_arguments_are_named_and_change_nothing(void) {
    static float before[LEN(y)];
    memcpy(before, y, sizeof y);
    NULL_IS(spinpark_row_op_run(pool, NULL), "op");
    WRONG(SOFTMAX, op.kind = 6, "kind is 6");
    WRONG(SOFTMAX, op.rows++, "x has");
    WRONG(SOFTMAX, op.y.dtype = SPINPARK_DTYPE_U8, "y.dtype");
    WRONG(SOFTMAX, op.epsilon = 1, "epsilon is given, expected none for SPINPARK_ROW_SOFTMAX");
    WRONG(SOFTMAX, (op.x.data = y, op.x.dtype = SPINPARK_DTYPE_F16), "y is overlapping");
    WRONG(RMS_NORM, op.bias = op.weight, "bias is given");
    WRONG(RMS_NORM, op.weight.len--, "weight.len is 59, expected 60");
    WRONG(LAYER_NORM, op.bias.len--, "bias has");
    WRONG(LAYER_NORM, op.bias.dtype = SPINPARK_DTYPE_F16, "bias.dtype");
    WRONG(ROTARY_HALVES, op.head_size = 0, "head_size is 0");
    WRONG(ROTARY_HALVES, op.head_size = 16, "head_size is 16");
    WRONG(ROTARY_HALVES, op.head_size = 10, "the number of pairs");
    WRONG(ROTARY_HALVES, op.cos = op.sin = (spinpark_array){0}, "cos is empty");
    WRONG(ROTARY_ADJACENT, op.sin.len--, "sin has");
    WRONG(ROTARY_ADJACENT, op.cos.dtype = SPINPARK_DTYPE_BF16, "cos.dtype");
    WRONG(GATED, op.activation = 99, "activation is 99");
    WRONG(GATED, op.up.data = y, "y is overlapping");
    WRONG(GATED, op.up.data = op.x.data = y, "y is overlapping");
    assert(!memcmp(before, y, sizeof y));
}

int main(void) {
    pool = new_pool(2);
    fill(x, LEN(x)), fill(up, LEN(up)), fill(weight, COLUMNS), fill(bias, COLUMNS), fill(cosines, LEN(cosines)), fill(sines, LEN(sines));
    for (uint32_t kind = 0; kind <= SPINPARK_ROW_GATED; kind++) matches_apart_in_place_and_from_halves(operation(kind));
    uint16_t halves[COLUMNS];
    spinpark_row_op without_bias = operation(SPINPARK_ROW_LAYER_NORM);
    without_bias.weight = as_bf16(weight, COLUMNS, halves), without_bias.bias = (spinpark_array){0};
    matches_apart_in_place_and_from_halves(without_bias);
    wrong_arguments_are_named_and_change_nothing();
    OK(spinpark_pool_destroy(pool));
    puts("the row operations match their definitions");
}
