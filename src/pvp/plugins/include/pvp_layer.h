/* A network's layer in C99 or later, on the plug-in ABI. C++ layers include layer.hpp instead.
 *
 * In each step, call->params holds the layer's parameters, and call->inputs and call->outputs hold tensors in
 * the model's order and the framework's layout. An optional input that the model leaves out is a PVP_NULL.
 * The caller owns the memory of every tensor, so the steps can be called by anything that links them.
 */
#ifndef PVP_LAYER_H
#define PVP_LAYER_H

#include "pvp.h"

/* Exported as `PVP_LAYER(Name) = {...};`. Only `forward` is required. */
typedef struct pvp_layer {
    const char *type;    /* As the model spells it. The default is Name. */
    const char *format;  /* "caffe" (the default, also for .feathermodel), "onnx" or "ncnn" */
    const char *params;  /* "num_output: int, scale: float = 1", with defaults in JSON */
    int32_t input_count; /* A model that gives it another number is refused. 0 takes any. */
    /* Once. The inputs are the layer's weights, valid until `close`. It may leave a call->state. */
    pvp_step init;
    /* For each set of input shapes. No tensor has data. Each output starts as float32 in the first input's
     * shape: change that with pvp_set_shape, and its dtype directly. */
    pvp_step output_shapes;
    /* For each run, maybe from several threads at once. It fills the outputs, which start as zeros. An output
     * that was given a size of -1 depends on the data, and is made here with pvp_set_array. */
    pvp_step forward;
    pvp_step close; /* Not called if `init` failed. */
} pvp_layer;

#ifdef __cplusplus
#define PVP_LAYER(name) extern "C" PVP_EXPORT const pvp_layer pvp_layer_##name
#else
#define PVP_LAYER(name) PVP_EXPORT const pvp_layer pvp_layer_##name
#endif

/* A tensor of call->inputs or call->outputs. If there is none of this element type, it records why and returns
 * null: return PVP_FAILED then. */
PVP_INLINE pvp_value *pvp_tensor_at(pvp_call *call, const pvp_value *tensors, int64_t index, int dtype) {
    pvp_value *found = index >= 0 && index < tensors->count ? pvp_child(tensors, index) : NULL;
    if (found && found->kind == PVP_TENSOR && found->dtype == dtype) return found;
    pvp_fail(call, "The %s at %d is missing, or has another element type.", tensors->name, (int)index);
    return NULL;
}

PVP_INLINE void pvp_set_shape(pvp_value *tensor, int64_t rank, const int64_t *dims) {
    tensor->count = rank; /* The caller refuses one that is too high. */
    for (int64_t axis = 0; axis < rank && axis < PVP_MAX_RANK; axis++) tensor->dims[axis] = dims[axis];
}

#endif
