"""The C text of an export: its header, a demo, and a pipeline node.

Names come from the model, so they appear only as escaped string literals.
"""

import re
from collections.abc import Iterable, Mapping
from string import Template

import numpy as np

from pvp.nn.export.bundle import Bundle
from pvp.nn.export.function import encoded
from pvp.nn.export.library import Status
from pvp.nn.export.machines import Machine
from pvp.nn.ops import TensorType

_HEADER = """\
/* A model exported by pvp for $triple, CPU $cpu. Link model.o with -lm -pthread. */
#ifndef ${P}_EXPORTED_H
#define ${P}_EXPORTED_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum ${p}_status {
$statuses
};

/* Tensors are row-major, with no gaps. */
typedef struct ${p}_tensor {
    const char *name;
    const char *type; /* of its elements */
    size_t count;     /* of its elements */
    size_t bytes;
    int rank;
    int64_t shape[$most_axes];
} ${p}_tensor;

enum { ${P}_INPUT_COUNT = $input_count, ${P}_OUTPUT_COUNT = $output_count };

static const ${p}_tensor ${p}_inputs[${P}_INPUT_COUNT] = {
$inputs
};

static const ${p}_tensor ${p}_outputs[${P}_OUTPUT_COUNT] = {
$outputs
};

/* It takes one call at a time. Several may run at once, and they share the memory of their weights. */
typedef struct ${p}_net ${p}_net;

/* Maps model.weights, which must not be written to from then on, and starts up to `threads` - 1 threads.
 * Returns a status. Unless that is ${P}_OK, *net is null. */
int ${p}_create(const char *weights, int threads, ${p}_net **net);

/* The same, for weights that the caller keeps until ${p}_destroy. They are fastest on a 64-byte boundary. */
int ${p}_create_from_memory(const void *weights, size_t size, int threads, ${p}_net **net);

/* The inputs are those of ${p}_inputs, in order. Returns a status. */
int ${p}_run(${p}_net *net, $parameters);

/* An output's elements, which the next run replaces. Null if there is no such output. */
const void *${p}_output(const ${p}_net *net, const char *name);

/* What a status means. `net` may be null. Given one, a native layer's failure is in its own words. */
const char *${p}_error(const ${p}_net *net, int status);

/* Stops its threads and frees its memory. `net` may be null. */
void ${p}_destroy(${p}_net *net);

#ifdef __cplusplus
}
#endif

#endif
"""

_MAIN = """\
/* Runs the model once. Each file holds its tensors as raw elements, one after another in model.h's order. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

static void fail(const char *subject, const char *reason) {
    fprintf(stderr, "%s: %s\\n", subject, reason);
    exit(1);
}

static void read_inputs(const char *path, void **inputs) {
    size_t needed = 0, found = 0;
    FILE *file = fopen(path, "rb");
    if (!file) fail(path, strerror(errno));
    for (int i = 0; i < ${P}_INPUT_COUNT; i++) {
        if (!(inputs[i] = malloc(${p}_inputs[i].bytes + 1))) fail(path, strerror(errno));
        found += fread(inputs[i], 1, ${p}_inputs[i].bytes, file);
        needed += ${p}_inputs[i].bytes;
    }
    if (ferror(file)) fail(path, strerror(errno));
    if (found < needed || fgetc(file) != EOF) {
        fprintf(stderr, "%s: the model takes %zu bytes, but this has %s\\n", path, needed,
                found < needed ? "fewer" : "more");
        exit(1);
    }
    fclose(file);
}

static void write_outputs(const char *path, const ${p}_net *net) {
    FILE *file = fopen(path, "wb");
    if (!file) fail(path, strerror(errno));
    for (int i = 0; i < ${P}_OUTPUT_COUNT; i++) {
        const ${p}_tensor *output = &${p}_outputs[i];
        if (fwrite(${p}_output(net, output->name), 1, output->bytes, file) < output->bytes)
            fail(path, strerror(errno));
    }
    if (fclose(file)) fail(path, strerror(errno));
}

int main(int argc, char **argv) {
    char *rest = NULL;
    long threads = argc > 4 ? strtol(argv[4], &rest, 10) : 1;
    void *inputs[${P}_INPUT_COUNT];
    ${p}_net *net;
    int status;

    if (argc < 4 || argc > 5 || threads < 1 || threads > 1024 || (rest && *rest)) {
        fprintf(stderr, "Usage: %s WEIGHTS INPUT.f32 OUTPUT.f32 [THREADS]\\n", argv[0]);
        return 2;
    }
    if ((status = ${p}_create(argv[1], (int)threads, &net))) fail(argv[1], ${p}_error(NULL, status));
    read_inputs(argv[2], inputs);
    if ((status = ${p}_run(net, $arguments))) fail(argv[2], ${p}_error(net, status));
    write_outputs(argv[3], net);
    ${p}_destroy(net);
    for (int i = 0; i < ${P}_INPUT_COUNT; i++) free(inputs[i]);
    return 0;
}
"""

_NODE = """\
/* The model as the pipeline node "$p": pvp build node.c model.o -o lib$p.so */
#include "model.h"
#include "pvp.h"

static const int input_types[] = {$input_types}, output_types[] = {$output_types};

/* Leading axes of size 1 may be left out, so an image does for a batch of one. */
static int fits(const pvp_value *given, const ${p}_tensor *wanted) {
    for (int64_t i = given->count - 1, j = wanted->rank - 1; i >= 0 || j >= 0; i--, j--)
        if ((i < 0 ? 1 : given->dims[i]) != (j < 0 ? 1 : wanted->shape[j])) return 0;
    return 1;
}

static int open_node(pvp_call *call) {
    const pvp_value *weights = pvp_param(call, "weights", PVP_STRING);
    const pvp_value *threads = pvp_param(call, "threads", PVP_INT);
    ${p}_net *net;
    int status;
    if (!weights || !threads) return PVP_FAILED;
    if ((status = ${p}_create((const char *)weights->data, (int)threads->integer, &net)))
        return pvp_fail(call, "%s: %s.", (const char *)weights->data, ${p}_error(NULL, status));
    call->state = net;
    return PVP_OK;
}

static int process(pvp_call *call) {
    static const char *const expected[] = {$expected};
    ${p}_net *net = (${p}_net *)call->state;
    const void *inputs[${P}_INPUT_COUNT];
    int status;
    for (int i = 0; i < ${P}_INPUT_COUNT; i++) {
        const pvp_value *given = pvp_child(&call->inputs, i);
        if (!pvp_is_array(given) || given->dtype != input_types[i] || !fits(given, &${p}_inputs[i]))
            return pvp_fail(call, "\\"%s\\" was exported as %s, and must be that.", given->name, expected[i]);
        inputs[i] = given->data;
    }
    if ((status = ${p}_run(net, $arguments))) return pvp_fail(call, "%s", ${p}_error(net, status));
    for (int i = 0; i < ${P}_OUTPUT_COUNT; i++) {
        const ${p}_tensor *output = &${p}_outputs[i];
        void *copy = pvp_set_array(pvp_child(&call->outputs, i), PVP_TENSOR, output_types[i], output->rank,
                                   output->shape);
        if (!copy) return pvp_fail(call, "There is not enough memory.");
        memcpy(copy, ${p}_output(net, output->name), output->bytes);
    }
    return PVP_OK;
}

static int close_node(pvp_call *call) {
    ${p}_destroy((${p}_net *)call->state);
    return PVP_OK;
}

PVP_NODE($p) = {
    .inputs = "$input_ports",
    .outputs = "$output_ports",
    .params = "weights: file, threads: int = 1",
    .mode = PVP_ORDERED,
    .open = open_node,
    .process = process,
    .close = close_node,
};
"""

_C_TYPES = {"float32": "float", "float64": "double", "float16": "uint16_t", "bool": "uint8_t"}


def c_sources(bundle: Bundle, machine: Machine, prefix: str) -> dict[str, str]:
    """By file name."""
    inputs, outputs = bundle.inputs, bundle.outputs
    pointers = [f"const {_C_TYPES.get(x.dtype.name, f'{x.dtype}_t')} *" for x in inputs.values()]
    fields = {
        "p": prefix,
        "P": prefix.upper(),
        "triple": machine.target.triple,
        "cpu": machine.cpu,
        "statuses": ",\n".join(f"    {prefix.upper()}_{x.name} = {x:d}" for x in Status),
        "most_axes": max(1, *(len(x.shape) for x in (*inputs.values(), *outputs.values()))),
        "parameters": ", ".join(f"{pointer}input{i}" for i, pointer in enumerate(pointers)),
        "arguments": ", ".join(f"({pointer})inputs[{i}]" for i, pointer in enumerate(pointers)),
        "expected": ", ".join(_literal(str(x)) for x in inputs.values()),
    }
    for role, tensors in (("input", inputs), ("output", outputs)):
        fields[f"{role}_count"] = len(tensors)
        fields[f"{role}s"] = "\n".join(_description(name, x) for name, x in tensors.items())
        fields[f"{role}_types"] = ", ".join(_abi_type(x) for x in tensors.values())
        fields[f"{role}_ports"] = ", ".join(_ports(tensors, images=role == "input"))
    templates = {"model.h": _HEADER, "main.c": _MAIN, "node.c": _NODE}
    return {name: Template(template).substitute(fields) for name, template in templates.items()}


def _description(name: str, type: TensorType) -> str:
    count, shape = type.size, ", ".join(map(str, type.shape or [0]))
    sizes = f"{count}, {count * type.dtype.itemsize}, {len(type.shape)}"
    return f'    {{{_literal(name)}, "{type.dtype}", {sizes}, {{{shape}}}}},'


def _literal(string: str) -> str:
    """A question mark could start a trigraph."""
    plain = set(range(32, 127)) - set(b'"\\?')
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in encoded(string)) + '"'


def _abi_type(type: TensorType) -> str:
    return "PVP_BOOL8" if type.dtype == bool else f"PVP_{type.dtype.name.upper()}"


def _ports(tensors: Mapping[str, TensorType], *, images: bool) -> Iterable[str]:
    """Tensors' names as distinct identifiers."""
    taken = set[str]()
    for name, type in tensors.items():
        port = re.sub(r"\W+", "_", name.removesuffix(":uint8"), flags=re.ASCII).strip("_")
        port = port if port[:1].isalpha() else f"tensor_{port}"
        while port in taken:
            port += "_"
        taken.add(port)
        is_image = (
            type.dtype == np.uint8 and len(type.shape) == 4 and type.shape[0] == 1 and type.shape[3] <= 4
        )
        yield f"{port}: {'image' if images and is_image else 'tensor'}"
