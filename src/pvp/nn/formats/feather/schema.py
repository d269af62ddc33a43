"""The tables of a .feathermodel, and the one field that pvp appends to them."""

from typing import Any

import pydantic

from pvp.nn.formats.feather.flatbuffer import TEXT, Field, Record, Table

APPENDIX_VERSION = 1


class Appendix(pydantic.BaseModel):
    """A layer as Caffe states it, as JSON in a slot that FeatherCNN ignores. It overrides the rest."""

    version: int
    type: str = ""
    bottoms: tuple[str, ...] = ()
    tops: tuple[str, ...] = ()
    parameters: dict[str, Any] = {}
    blob_shapes: list[tuple[int, ...]] = []
    # The input layer has these instead.
    inputs: dict[str, tuple[int | None, ...]] = {}
    outputs: tuple[str, ...] = ()


def _table(*fields: Field | None) -> Table:
    """None is a slot that cannot change a result."""
    return Table({slot: field for slot, field in enumerate(fields) if field})


def _counts(names: str, *, many: bool = False) -> list[Field]:
    return [Field(name, "I", many=many) for name in names.split()]


_AXIS, _BIAS_TERM, _OPERATION = Field("axis", "i", 1), Field("bias_term", "?"), Field("operation", "i")
_NUM_AXES, _NUM_OUTPUT = Field("num_axes", "i", 1), Field("num_output", "I")
_SCALE_AND_SHIFT = Field("scale", "f", 1), Field("shift", "f")
_EXPONENT = _table(Field("base", "f", -1), *_SCALE_AND_SHIFT)
_DIM = Field("dim", "q", many=True)

# For each type: the slot of its table in a layer, Caffe's name for that block, and its fields.
BLOCKS: dict[str, tuple[int, str, Table]] = {
    "Input": (5, "input_param", _table(Field("name", TEXT, many=True), _DIM)),
    "ArgMax": (
        6,
        "argmax_param",
        _table(Field("out_max_val", "?"), Field("top_k", "I", 1), Field("axis", "i")),
    ),
    "BatchNorm": (
        7,
        "batch_norm_param",
        _table(Field("use_global_stats", "?"), None, Field("eps", "f", 1e-5)),
    ),
    "Bias": (8, "bias_param", _table(_AXIS, _NUM_AXES)),
    "Concat": (9, "concat_param", _table(_AXIS, Field("concat_dim", "I", 1))),
    "Convolution": (
        10,
        "convolution_param",
        _table(
            _NUM_OUTPUT,
            _BIAS_TERM,
            *_counts("pad kernel_size stride dilation", many=True),
            *_counts("pad_h pad_w kernel_h kernel_w stride_h stride_w"),
            Field("group", "I", 1),
            _AXIS,
        ),
    ),
    "Crop": (11, "crop_param", _table(Field("axis", "i", 2), *_counts("offset", many=True))),
    "Eltwise": (14, "eltwise_param", _table(_OPERATION, Field("coeff", "f", many=True))),
    "ELU": (15, "elu_param", _table(Field("alpha", "f", 1))),
    "Embed": (16, "embed_param", _table(*_counts("num_output input_dim"), _BIAS_TERM)),
    "Exp": (17, "exp_param", _EXPONENT),
    "Flatten": (18, "flatten_param", _table(_AXIS, Field("end_axis", "i", -1))),
    "InnerProduct": (
        20,
        "inner_product_param",
        _table(_NUM_OUTPUT, _BIAS_TERM, _AXIS, Field("transpose", "?")),
    ),
    "Log": (21, "log_param", _EXPONENT),
    "LRN": (
        22,
        "lrn_param",
        _table(
            Field("local_size", "I", 5),
            Field("alpha", "f", 1),
            Field("beta", "f", 0.75),
            Field("norm_region", "i"),
            Field("k", "f", 1),
        ),
    ),
    "Pooling": (
        23,
        "pooling_param",
        _table(
            Field("pool", "i"),
            *_counts("pad_h pad_w kernel_size kernel_h kernel_w stride_h stride_w"),
            Field("global_pooling", "?"),
        ),
    ),
    "Power": (24, "power_param", _table(Field("power", "f", 1), *_SCALE_AND_SHIFT)),
    "PReLU": (25, "prelu_param", _table()),  # Its one field changed meaning. The blob's length tells.
    "Reduction": (26, "reduction_param", _table(_OPERATION, Field("axis", "i"), Field("coeff", "f", 1))),
    "ReLU": (27, "relu_param", _table(Field("negative_slope", "f"))),
    "Reshape": (
        28,
        "reshape_param",
        _table(Field("shape", _table(_DIM)), Field("axis", "i"), Field("num_axes", "i", -1)),
    ),
    "Scale": (29, "scale_param", _table(_AXIS, _NUM_AXES, _BIAS_TERM)),
    "Softmax": (31, "softmax_param", _table(_AXIS)),
    "Slice": (
        32,
        "slice_param",
        _table(_AXIS, *_counts("slice_point", many=True), Field("slice_dim", "I", 1)),
    ),
    "Filter": (34, "filter_param", _table(Field("num_output", "i"))),
}
DEPTHWISE_TYPES = ("ConvolutionDepthwise", "DepthwiseConvolution")
BLOCKS |= dict.fromkeys(DEPTHWISE_TYPES, BLOCKS["Convolution"])

# The names of enums, by type and field.
CHOICES = {
    ("Eltwise", "operation"): ("PROD", "SUM", "MAX"),
    ("LRN", "norm_region"): ("ACROSS_CHANNELS", "WITHIN_CHANNEL"),
    ("Pooling", "pool"): ("MAX", "AVE", "STOCHASTIC"),
    ("Reduction", "operation"): ("SUM", "ASUM", "SUMSQ", "MEAN"),
}

BLOB_SIZES = ("num", "channels", "height", "width")
_BLOB = _table(Field("data", "f", many=True), *(Field(name, "i") for name in BLOB_SIZES))
_FIRST_MOVED_SLOT, _APPENDIX_SLOT = 26, 35


def _own_table(record: Record) -> dict[int, Field]:
    """A layer has only its own type's table, which tells the two layouts apart.

    For a week in June 2018, Filter had slot 26, and the tables from there on were one slot later.
    """
    own = {}
    if record.get("type") in BLOCKS:
        slot, _, table = BLOCKS[record["type"]]
        if slot >= _FIRST_MOVED_SLOT:
            own[_FIRST_MOVED_SLOT if record["type"] == "Filter" else slot + 1] = Field("moved_table", table)
        own[slot] = Field("table", table)
    return own


_LAYER_FIELDS = {
    0: Field("name", TEXT),
    1: Field("type", TEXT),
    2: Field("bottom", TEXT, many=True),
    3: Field("top", TEXT, many=True),
    4: Field("blobs", _BLOB, many=True),
    _APPENDIX_SLOT: Field("appendix", TEXT),
}
NET = _table(Field("name", TEXT), None, None, Field("layer", Table(_LAYER_FIELDS, _own_table), many=True))
