#include "pvp_layer.h"

static int init(pvp_call *call) {
    const pvp_value *gain = pvp_tensor_at(call, &call->inputs, 0, PVP_FLOAT32);
    if (!gain) return PVP_FAILED;
    call->state = gain->data;
    return PVP_OK;
}

static int forward(pvp_call *call) {
    const pvp_value *x = pvp_tensor_at(call, &call->inputs, 0, PVP_FLOAT32);
    const pvp_value *y = pvp_tensor_at(call, &call->outputs, 0, PVP_FLOAT32);
    const pvp_value *offset = pvp_param(call, "offset", PVP_FLOAT);
    if (!x || !y || !offset) return PVP_FAILED;
    for (size_t i = 0; i < pvp_element_count(x); i++)
        ((float *)y->data)[i] = ((const float *)x->data)[i] * *(const float *)call->state + (float)offset->real;
    return PVP_OK;
}

PVP_LAYER(Gain) = {.type = "com.example.Gain", .format = "onnx", .params = "offset: float", .input_count = 1,
                   .init = init, .forward = forward};
