"""IR to object code, and object code into this process."""

import hashlib
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from pvp.nn.codegen.cache import ObjectCache
from pvp.nn.codegen.targets import Target
from pvp.nn.preparing import PREPARING

# Stands in a symbol's name for the hash of its module, which keeps loaded modules apart.
UNIQUE = "$unique"


def _new_machine(triple: str, cpu: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=cpu, opt=2, reloc="pic", codemodel="small"
    )


_machine = cache(_new_machine)


def _prepared(ir: str, machine: Any) -> Any:
    """Kernels arrive unrolled and vectorised, so the only pass they need puts variables in registers."""
    module = llvm.parse_assembly(ir)
    module.data_layout = str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def compile_object(ir: str, target: Target) -> bytes:
    with PREPARING:
        machine = _machine(target.triple, target.cpu)
        return bytes(machine.emit_object(_prepared(ir, machine)))


def assembly(ir: str, target: Target) -> str:
    with PREPARING:
        machine = _machine(target.triple, target.cpu)
        return str(machine.emit_assembly(_prepared(ir, machine)))


@cache
def _linker() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(llvm.get_process_triple(), ""))


_loaded: set[str] = set()


def load(ir: str, target: Target, symbol: str) -> int:
    """The address of a function in `ir`, which is compiled unless the cache has it."""
    key = hashlib.sha256(f"{llvm.llvm_version_info} {target.cpu} {ir}".encode()).hexdigest()[:32]
    with PREPARING:
        if key not in _loaded:
            objects = ObjectCache.of_user()
            if (code := objects.get(key)) is None:
                objects.put(key, code := compile_object(ir.replace(UNIQUE, key), target))
            _linker().add_object_file(llvm.ObjectFileRef.from_data(code))
            _linker().finalize_object()
            _loaded.add(key)
        return int(_linker().get_function_address(symbol.replace(UNIQUE, key)))
