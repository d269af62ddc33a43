import ctypes
import re
import shutil

import pytest
from native_plugins import built, require_compiler

from pvp.errors import PvpError
from pvp.plugins.contract import Declared
from pvp.plugins.native import abi, load_library
from pvp.plugins.native.build import INCLUDE, build_plugin
from pvp.plugins.native.signature import parse_params, parse_ports

ANSWER = """#include "pvp.h"
static int process(pvp_call *call) { pvp_set_int(pvp_output(call, "y"), %s); return PVP_OK; }
PVP_NODE(answer) = {.outputs = "y: int", .process = process};
"""


def compiled(folder, text):
    require_compiler()
    (folder / "plugin.c").write_text(text)
    build_plugin([folder / "plugin.c"], folder / "plugin.so", ["-std=c99"])
    return folder / "plugin.so"


def answer(path):
    return load_library(path).describe("answer", Declared()).open({}, None).process()


def test_the_binding_agrees_with_the_header(tmp_path):
    facts = {"PVP_ABI_VERSION": abi.VERSION, "PVP_MAX_RANK": abi.MAX_RANK}
    kinds = re.search(r"enum pvp_kind \{(.*?)\};", (INCLUDE / "pvp.h").read_text(), re.DOTALL)[1]
    facts |= {f"PVP_{name}": getattr(abi, name) for name in re.findall(r"^ +PVP_(\w+)", kinds, re.MULTILINE)}
    facts |= {
        f"PVP_{dtype.name.upper()}".replace("BOOL", "BOOL8"): code for code, dtype in enumerate(abi.DTYPES)
    }
    facts |= {f"pvp_dtype_size({code})": dtype.itemsize for code, dtype in enumerate(abi.DTYPES)}
    for struct in (abi.Value, abi.Call, abi.Node):
        name = f"pvp_{struct.__name__.lower()}"
        facts[f"sizeof({name})"] = ctypes.sizeof(struct)
        facts |= {f"offsetof({name}, {field})": getattr(struct, field).offset for field, _ in struct._fields_}
    first_wrong = " ".join(
        f"{fact} != {value} ? {index} :" for index, (fact, value) in enumerate(facts.items())
    )
    wrong = answer(compiled(tmp_path, "#include <stddef.h>\n" + ANSWER % f"{first_wrong} -1"))
    assert wrong == -1, list(facts)[wrong]


def test_a_rebuilt_library_is_loaded_anew(tmp_path):
    assert [answer(compiled(tmp_path, ANSWER % number)) for number in (1, 2, 3)] == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("int pvp_abi_version(void) { return 99; }", "built for version 99 of the plug-in ABI"),
        ("int add(int a, int b) { return a + b; }", "is not a pvp plug-in"),
    ],
)
def test_a_library_of_another_abi_is_refused(tmp_path, text, message):
    with pytest.raises(PvpError, match=message):
        load_library(compiled(tmp_path, text))


def test_a_dependencys_nodes_are_not_the_librarys(tmp_path):
    base = built(tmp_path, "plain.c")
    (tmp_path / "plugin.c").write_text(ANSWER % 1)
    flags = ["-Wl,--no-as-needed", "-L", str(tmp_path), "-lplain"]
    build_plugin([tmp_path / "plugin.c"], tmp_path / "plugin.so", flags)
    assert ctypes.CDLL(tmp_path / "plugin.so").pvp_node_counter
    assert "counter" in load_library(base)
    assert list(load_library(tmp_path / "plugin.so").names()) == ["answer"]


def test_files_that_cannot_be_loaded_say_why(tmp_path):
    whole = compiled(tmp_path, ANSWER % 1).read_bytes()
    (tmp_path / "half.so").write_bytes(whole[: len(whole) // 3])
    shutil.copy(__file__, tmp_path / "text.so")
    for name, reason in {"half": "cut short", "text": "invalid ELF header", "absent": "No such file"}.items():
        with pytest.raises(PvpError, match=f"Cannot load .*{name}.so: .*{reason}"):
            load_library(tmp_path / f"{name}.so")


def test_defaults_may_hold_commas():
    params = parse_params(' a: list[int] = [1, 2] ,\n class: string="x, y: int",')
    assert [(param.name, param.default) for param in params] == [("a", [1, 2]), ("class", "x, y: int")]


@pytest.mark.parametrize("text", ["a", "a: int b: int", "a: int, a: int", "a: int = 1", "a: int = x"])
def test_a_description_that_is_not_clear_is_refused(text):
    with pytest.raises(PvpError):
        parse_ports(text)
