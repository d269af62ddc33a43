/* The plug-in ABI of pvp, for C99 and later. C++ plug-ins include type.hpp, which is built on this file.
 *
 * A plug-in links no pvp library. Each step of it is an `int step(pvp_call *)` that reads values lent by pvp
 * and fills in values for pvp to take. The layouts and numbers below change only with PVP_ABI_VERSION.
 */
#ifndef PVP_H
#define PVP_H

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PVP_ABI_VERSION 1
#define PVP_MAX_RANK 8

#ifdef _WIN32
#define PVP_EXPORT __declspec(dllexport)
#else
#define PVP_EXPORT __attribute__((visibility("default")))
#endif

/* PVP_ENTRY marks a function that a header exports, however many source files include it. */
#ifdef __cplusplus
#define PVP_INLINE inline
#define PVP_ENTRY extern "C" PVP_EXPORT __attribute__((used)) inline
#define PVP_NODE(name) extern "C" PVP_EXPORT const pvp_node pvp_node_##name
#else
#define PVP_INLINE static inline
#define PVP_ENTRY PVP_EXPORT __attribute__((weak))
#define PVP_NODE(name) PVP_EXPORT const pvp_node pvp_node_##name
#endif

enum pvp_status { PVP_OK, PVP_FAILED };

/* What a value is, and the fields that hold it. */
enum pvp_kind {
    PVP_UNSET,      /* an output that has not been set; when looking for a value, any kind */
    PVP_NULL,       /* JSON's null, or an optional input that is absent */
    PVP_SKIP,       /* no value for this item */
    PVP_BOOL,       /* integer */
    PVP_INT,        /* integer, and the same in real */
    PVP_FLOAT,      /* real */
    PVP_SIZE,       /* dims: width, height */
    PVP_RECT,       /* dims: x, y, width, height */
    PVP_STRING,     /* data: count bytes of UTF-8, then a zero */
    PVP_JSON_TEXT,  /* a string that pvp parses; outputs only */
    PVP_IMAGE,      /* a tensor of height x width (grey) or height x width x channels (BGR) */
    PVP_TENSOR,     /* data: elements of dtype, row-major with no gaps; dims: the sizes of its count axes */
    PVP_LIST,       /* data: count values */
    PVP_RECORD,     /* data: count named values */
    PVP_DETECTIONS  /* a record of columns, each a tensor or a list; "xyxy" is N x 4 floats */
};

/* The first eight are OpenCV's depths. */
enum pvp_dtype {
    PVP_UINT8, PVP_INT8, PVP_UINT16, PVP_INT16, PVP_INT32, PVP_FLOAT32, PVP_FLOAT64, PVP_FLOAT16,
    PVP_BOOL8, PVP_INT64, PVP_UINT32, PVP_UINT64
};

typedef struct pvp_value {
    const char *name;
    int32_t kind;
    int32_t dtype;
    int64_t integer;
    double real;
    void *data;
    int64_t count;
    int64_t dims[PVP_MAX_RANK];
    /* If set, the value owns its data, and release(owner) is called once, from any thread, when that is no
     * longer needed: an output image or tensor is adopted. If not, pvp copies the data after the step. */
    void (*release)(void *owner);
    void *owner;
} pvp_value;

typedef struct pvp_call {
    pvp_value inputs;  /* A read-only record, valid during the step. */
    pvp_value params;  /* A read-only record, valid until the node has closed. */
    pvp_value outputs; /* A record of unset values, one for each declared output. */
    pvp_value error;   /* Why the step failed. */
    void *state;       /* What `open` leaves here is given to the other steps. */
} pvp_call;

typedef int (*pvp_step)(pvp_call *call);

enum pvp_mode {
    PVP_ORDERED,  /* one instance, one call at a time, in order */
    PVP_PARALLEL, /* one instance, many calls at once */
    PVP_STATEFUL  /* an instance for each stream, one call at a time, in order */
};

/* Exported as `PVP_NODE(name) = {...};`. Without inputs and outputs, the config declares them and the params. */
typedef struct pvp_node {
    const char *inputs;  /* "image: image, mask: image?", where ? makes an input optional */
    const char *outputs; /* "edges: image, areas: list[float]" */
    const char *params;  /* "level: int, ksize: size = 5", with defaults in JSON */
    const char *doc;
    int32_t mode;
    pvp_step open; /* May be null. If it fails, there is no close. */
    pvp_step process;
    pvp_step close; /* May be null. It may set one output, "summary". */
} pvp_node;

/* Everything from here on is a convenience that is compiled into the plug-in. */

PVP_INLINE const char *pvp_kind_name(int kind) {
    const char *const names[] = {"nothing", "null", "a skip", "a bool", "an int", "a float", "a size", "a rect",
                                 "a string", "JSON text", "an image", "a tensor", "a list", "a record",
                                 "detections"};
    return names[kind];
}

PVP_INLINE size_t pvp_dtype_size(int dtype) {
    const unsigned char sizes[] = {1, 1, 2, 2, 4, 4, 8, 2, 1, 8, 4, 8};
    return sizes[dtype];
}

PVP_INLINE int pvp_is_array(const pvp_value *v) { return v->kind == PVP_IMAGE || v->kind == PVP_TENSOR; }
PVP_INLINE int pvp_has_children(const pvp_value *v) { return v->kind >= PVP_LIST; }
PVP_INLINE pvp_value *pvp_child(const pvp_value *v, int64_t index) { return (pvp_value *)v->data + index; }

PVP_INLINE size_t pvp_element_count(const pvp_value *array) {
    size_t count = 1;
    for (int64_t axis = 0; axis < array->count; axis++) count *= (size_t)array->dims[axis];
    return count;
}

/* Whether a value can be read as `kind`: an int is also a float, and an image also a tensor. */
PVP_INLINE int pvp_fits(const pvp_value *v, int kind) {
    return kind == PVP_UNSET || kind == v->kind || (kind == PVP_FLOAT && v->kind == PVP_INT) ||
           (kind == PVP_TENSOR && v->kind == PVP_IMAGE);
}

/* A record's first value of this name that fits `kind`, or null. A parameter that the config gives no type is
 * there once for each kind that it can be read as: 10 is also the size 10 x 10. */
PVP_INLINE pvp_value *pvp_find(const pvp_value *record, const char *name, int kind) {
    for (int64_t index = 0; index < record->count; index++) {
        pvp_value *child = pvp_child(record, index);
        if (strcmp(child->name, name) == 0 && pvp_fits(child, kind)) return child;
    }
    return NULL;
}

/* Frees what a value owns, and leaves it unset. */
PVP_INLINE void pvp_clear(pvp_value *v) {
    const char *name = v->name;
    if (pvp_has_children(v)) {
        for (int64_t index = 0; index < v->count; index++) {
            pvp_clear(pvp_child(v, index));
            if (v->release) free((void *)pvp_child(v, index)->name);
        }
    }
    if (v->release) v->release(v->owner);
    memset(v, 0, sizeof *v);
    v->name = name;
}

/* Each setter replaces what the value held. One that allocates returns null if it cannot. */

PVP_INLINE void pvp_set_kind(pvp_value *v, int kind) { /* A skip, null, or an empty list or record. */
    pvp_clear(v);
    v->kind = kind;
}

PVP_INLINE void pvp_set_bool(pvp_value *v, int truth) {
    pvp_set_kind(v, PVP_BOOL);
    v->integer = truth != 0;
}

PVP_INLINE void pvp_set_int(pvp_value *v, int64_t number) {
    pvp_set_kind(v, PVP_INT);
    v->integer = number;
    v->real = (double)number;
}

PVP_INLINE void pvp_set_float(pvp_value *v, double number) {
    pvp_set_kind(v, PVP_FLOAT);
    v->real = number;
}

PVP_INLINE void pvp_set_size(pvp_value *v, int64_t width, int64_t height) {
    pvp_set_kind(v, PVP_SIZE);
    v->dims[0] = width, v->dims[1] = height;
}

PVP_INLINE void pvp_set_rect(pvp_value *v, int64_t x, int64_t y, int64_t width, int64_t height) {
    pvp_set_kind(v, PVP_RECT);
    v->dims[0] = x, v->dims[1] = y, v->dims[2] = width, v->dims[3] = height;
}

/* Takes memory that came from malloc. */
PVP_INLINE void *pvp_set_owned(pvp_value *v, int kind, void *data, int64_t count) {
    if (!data) return NULL;
    pvp_set_kind(v, kind);
    v->data = v->owner = data;
    v->count = count;
    v->release = free;
    return data;
}

/* Copies text, as PVP_STRING or PVP_JSON_TEXT. */
PVP_INLINE char *pvp_set_text(pvp_value *v, int kind, const char *text, size_t length) {
    char *copy = (char *)calloc(length + 1, 1);
    if (copy && length) memcpy(copy, text, length);
    return (char *)pvp_set_owned(v, kind, copy, (int64_t)length);
}

PVP_INLINE char *pvp_set_string(pvp_value *v, const char *text) {
    return pvp_set_text(v, PVP_STRING, text, strlen(text));
}

/* Makes a PVP_IMAGE or PVP_TENSOR of zeros, and returns its elements. */
PVP_INLINE void *pvp_set_array(pvp_value *v, int kind, int dtype, int64_t rank, const int64_t *dims) {
    int64_t sizes[PVP_MAX_RANK] = {0};
    size_t count = 1;
    if (rank < 0 || rank > PVP_MAX_RANK) return NULL;
    for (int64_t axis = 0; axis < rank; axis++) {
        sizes[axis] = dims[axis];
        if (dims[axis] < 0 || (count && (uint64_t)dims[axis] > SIZE_MAX / count)) return NULL;
        count *= (size_t)dims[axis];
    }
    if (!pvp_set_owned(v, kind, calloc(count ? count : 1, pvp_dtype_size(dtype)), rank)) return NULL;
    v->dtype = dtype;
    memcpy(v->dims, sizes, sizeof sizes);
    return v->data;
}

/* Adds a null to a list (with no name), a record or detections. The pointer holds until the next addition. */
PVP_INLINE pvp_value *pvp_append(pvp_value *parent, const char *name) {
    char *copy = NULL;
    pvp_value *child;
    if ((parent->count & (parent->count - 1)) == 0) { /* The capacity is the next power of two. */
        void *grown = realloc(parent->owner, (size_t)(parent->count ? 2 * parent->count : 1) * sizeof *child);
        if (!grown) return NULL;
        parent->data = parent->owner = grown;
        parent->release = free;
    }
    if (name) {
        if (!(copy = (char *)malloc(strlen(name) + 1))) return NULL;
        memcpy(copy, name, strlen(name) + 1);
    }
    child = pvp_child(parent, parent->count++);
    memset(child, 0, sizeof *child);
    child->name = copy;
    child->kind = PVP_NULL;
    return child;
}

/* Makes `to` a deep copy of another value, and returns it. */
PVP_INLINE pvp_value *pvp_copy(pvp_value *to, const pvp_value *from) {
    if (from->kind == PVP_STRING || from->kind == PVP_JSON_TEXT)
        return pvp_set_text(to, from->kind, (const char *)from->data, (size_t)from->count) ? to : NULL;
    if (pvp_is_array(from)) {
        size_t bytes = pvp_element_count(from) * pvp_dtype_size(from->dtype);
        if (!pvp_set_array(to, from->kind, from->dtype, from->count, from->dims)) return NULL;
        if (bytes) memcpy(to->data, from->data, bytes);
        return to;
    }
    pvp_set_kind(to, from->kind);
    to->integer = from->integer;
    to->real = from->real;
    memcpy(to->dims, from->dims, sizeof to->dims);
    for (int64_t index = 0; pvp_has_children(from) && index < from->count; index++) {
        pvp_value *child = pvp_append(to, pvp_child(from, index)->name);
        if (!child || !pvp_copy(child, pvp_child(from, index))) return NULL;
    }
    return to;
}

/* Records why a step failed, as printf would write it: `return pvp_fail(call, ...);`. */
__attribute__((format(printf, 2, 3))) PVP_INLINE int pvp_fail(pvp_call *call, const char *format, ...) {
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    pvp_set_string(&call->error, message);
    return PVP_FAILED;
}

PVP_INLINE pvp_value *pvp_require(pvp_call *call, const pvp_value *record, const char *name, int kind) {
    pvp_value *found = pvp_find(record, name, kind), *other = found ? NULL : pvp_find(record, name, PVP_UNSET);
    if (other)
        pvp_fail(call, "\"%s\" is %s, but is read as %s.", name, pvp_kind_name(other->kind), pvp_kind_name(kind));
    else if (!found)
        pvp_fail(call, "There is no %s \"%s\".", record->name, name);
    return found;
}

/* These three return null if there is no such value, having recorded why: return PVP_FAILED then. */

PVP_INLINE const pvp_value *pvp_input(pvp_call *call, const char *name, int kind) {
    return pvp_require(call, &call->inputs, name, kind);
}

PVP_INLINE const pvp_value *pvp_param(pvp_call *call, const char *name, int kind) {
    return pvp_require(call, &call->params, name, kind);
}

PVP_INLINE pvp_value *pvp_output(pvp_call *call, const char *name) {
    return pvp_require(call, &call->outputs, name, PVP_UNSET);
}

/* What pvp itself calls. */

PVP_ENTRY int pvp_abi_version(void);
PVP_ENTRY int pvp_abi_version(void) { return PVP_ABI_VERSION; }

/* Frees what is left of a step's results once pvp has read them. */
PVP_ENTRY void pvp_finish(pvp_call *call);
PVP_ENTRY void pvp_finish(pvp_call *call) {
    for (int64_t index = 0; index < call->outputs.count; index++) pvp_clear(pvp_child(&call->outputs, index));
    pvp_clear(&call->error);
}

#endif
