#include "pvp_layer.h"

/* Makes its own output, as long as its input's first value says, and fills it with facts of its parameters. */
static int forward(pvp_call *call) {
    const int64_t size = (int64_t)*(const float *)pvp_child(&call->inputs, 0)->data;
    const pvp_value *word = pvp_param(call, "word", PVP_STRING), *numbers = pvp_param(call, "number", PVP_LIST);
    float *y = pvp_set_array(pvp_child(&call->outputs, 0), PVP_TENSOR, PVP_FLOAT32, 1, &size);
    y[0] = (float)strlen(word->data);
    y[1] = (float)numbers->count;
    y[2] = (float)pvp_child(numbers, 1)->integer;
    return PVP_OK;
}

static int say_closed(pvp_call *call) {
    (void)call;
    return puts("closed") < 0;
}

PVP_LAYER(Echo) = {.params = "word: string, number: list[int]", .forward = forward, .close = say_closed};
