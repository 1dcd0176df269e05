"""Takes a quantized program through each of ExecuTorch's backends, as far as it installs from PyPI.

Each function returns the lowered program. Backends are imported on use, since that takes seconds.
"""

import ctypes
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import torch
from executorch.exir import EdgeCompileConfig, to_edge, to_edge_transform_and_lower

UNCHECKED = EdgeCompileConfig(_check_ir_validity=False)


def operators(edge):
    """The names of what is left in a lowered program, such as "aten.add.Tensor"."""
    nodes = edge.exported_program().graph.nodes
    return [node.target.__name__ for node in nodes if node.op == "call_function"]


def left_on_cpu(edge):
    """Besides the conversions at the borders of delegates."""
    plumbing = "executorch_call_delegate", "getitem", "quantize_per_tensor", "alloc"
    return [name for name in operators(edge) if not any(word in name for word in plumbing)]


def xnnpack(program):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

    return to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])


def run_pte(edge, x):
    from executorch.runtime import Runtime

    loaded = Runtime.get().load_program(edge.to_executorch().buffer)
    method = loaded.load_method("forward")
    return torch.cat([method.execute([row])[0].clone() for row in x.split(1)]).numpy()


def ethos_u(program, accelerator):
    """Through TOSA and Vela."""
    from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner

    partitioner = EthosUPartitioner(EthosUCompileSpec(accelerator))
    return to_edge_transform_and_lower(program, partitioner=[partitioner], compile_config=UNCHECKED)


def cortex_m(program):
    from executorch.backends.cortex_m.edge_compile_config import cortex_m_edge_compile_config
    from executorch.backends.cortex_m.passes.cortex_m_pass_manager import CortexMPassManager

    edge = to_edge(program, compile_config=cortex_m_edge_compile_config())
    return edge.transform(CortexMPassManager())


def neutron(program):
    """Up to the TFLite model that NXP's compiler would get.

    The compiler is not on PyPI, so a stand-in gives the chip's parameters and an empty binary.
    """
    sdk = sys.modules.setdefault("eiq_neutron_sdk", mock.MagicMock())
    chip = mock.Mock(subsystem=False, hwVersion=2, numMacs=8)
    sdk.neutron_compiler.getNeutronTarget.return_value.npu = chip
    from executorch.backends.nxp import nxp_backend
    from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
    from executorch.backends.nxp.edge_passes.neutron_edge_pass_manager import NeutronEdgePassManager
    from executorch.backends.nxp.neutron_partitioner import NeutronPartitioner

    partitioner = NeutronPartitioner(
        nxp_backend.generate_neutron_compile_spec("imxrt700"),
        NeutronTargetSpec("imxrt700"),
        post_quantization_state_dict=program.state_dict,
        preserve_ops=nxp_backend.default_preserve_ops,
    )
    with (
        mock.patch.object(nxp_backend.NeutronCompilerManager, "compile", return_value=b""),
        mock.patch.object(nxp_backend.PayloadComposer, "get_binary_payload", return_value=b""),
    ):
        return to_edge_transform_and_lower(
            program,
            transform_passes=NeutronEdgePassManager(),
            partitioner=[partitioner],
            compile_config=UNCHECKED,
        )


def qnn(program):
    """To a context binary for the HTP, with the QNN libraries that onnxruntime-qnn carries."""
    os.environ["QNN_SDK_ROOT"] = ""  # tells ExecuTorch that they are supplied, not to be fetched
    folder = Path(find_spec("onnxruntime_qnn").origin).parent
    for name in "libQnnHtp.so", "libQnnSystem.so":
        ctypes.CDLL(folder / name)
    from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
    from executorch.backends.qualcomm.utils import utils

    options = utils.generate_htp_compiler_spec(use_fp16=False)
    spec = utils.generate_qnn_executorch_compiler_spec(QcomChipset.SM8650, options)
    return utils.to_edge_transform_and_lower_to_qnn(program, None, spec)


def run_tosa(program, x):
    """The arithmetic that Vela is given, in Arm's reference model."""
    from executorch.backends.arm.test.runner_utils import TosaReferenceModelDispatch
    from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
    from executorch.backends.arm.tosa.partitioner import TOSAPartitioner

    partitioner = TOSAPartitioner(TosaCompileSpec("TOSA-1.0+INT+int16+int4"))
    edge = to_edge_transform_and_lower(program, partitioner=[partitioner], compile_config=UNCHECKED)
    with TosaReferenceModelDispatch():
        return run_module(edge, x)


def run_module(edge, x):
    module = edge.exported_program().module()
    return torch.cat([module(row) for row in x.split(1)]).numpy()
