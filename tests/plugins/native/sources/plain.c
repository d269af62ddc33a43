/* Nodes in plain C. */
#include "pvp.h"

static int brighten(pvp_call *call) {
    const pvp_value *image = pvp_input(call, "image", PVP_IMAGE), *by = pvp_param(call, "by", PVP_INT);
    pvp_value *output = pvp_output(call, "image");
    if (!image || !by || !output) return PVP_FAILED;
    if (image->dtype != PVP_UINT8) return pvp_fail(call, "Only 8 bits, not %d.", 8 * (int)pvp_dtype_size(image->dtype));
    if (!pvp_copy(output, image)) return PVP_FAILED;
    for (size_t index = 0; index < pvp_element_count(image); index++)
        ((uint8_t *)output->data)[index] += (uint8_t)by->integer;
    return PVP_OK;
}
PVP_NODE(brighten) = {.process = brighten};

static int open_counter(pvp_call *call) { return (call->state = calloc(2, sizeof(int32_t))) ? PVP_OK : PVP_FAILED; }

/* Its output points into its state and has no `release`, so it must be copied. */
static int count(pvp_call *call) {
    pvp_value *output = pvp_output(call, "calls");
    ++*(int32_t *)call->state;
    output->kind = PVP_TENSOR, output->dtype = PVP_INT32;
    output->data = call->state, output->count = 1, output->dims[0] = 2;
    return PVP_OK;
}

static int close_counter(pvp_call *call) {
    pvp_value *summary = pvp_output(call, "summary");
    pvp_set_kind(summary, PVP_RECORD);
    pvp_set_int(pvp_append(summary, "calls"), *(int32_t *)call->state);
    free(call->state);
    return PVP_OK;
}
PVP_NODE(counter) = {
    .outputs = "calls: tensor", .mode = PVP_STATEFUL, .open = open_counter, .process = count, .close = close_counter};

static int do_nothing(pvp_call *call) { return call ? PVP_OK : PVP_FAILED; }
PVP_NODE(forgetful) = {.outputs = "y: int", .process = do_nothing};
