"""ExecuTorch's Neutron partitioner, up to the TFLite model that NXP's compiler would get.

That compiler is not on PyPI, so a stand-in gives the chip's parameters and an empty binary.
"""

import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

from executorch.exir import to_edge_transform_and_lower

from .edge import UNCHECKED, left_on_cpu, load
from .tool import Feed, Outcome

CHIP = "imxrt700"

if "eiq_neutron_sdk" not in sys.modules and not importlib.util.find_spec("eiq_neutron_sdk"):
    sdk = sys.modules["eiq_neutron_sdk"] = mock.MagicMock()
    npu = mock.Mock(subsystem=False, hwVersion=2, numMacs=8)
    sdk.neutron_compiler.getNeutronTarget.return_value.npu = npu


def run(path: Path, target: str, feeds: Sequence[Feed]) -> Outcome:
    from executorch.backends.nxp import nxp_backend as nxp  # after the stand-in
    from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
    from executorch.backends.nxp.edge_passes.neutron_edge_pass_manager import NeutronEdgePassManager
    from executorch.backends.nxp.neutron_partitioner import NeutronPartitioner

    program = load(path)
    partitioner = NeutronPartitioner(
        nxp.generate_neutron_compile_spec(CHIP),
        NeutronTargetSpec(CHIP),
        post_quantization_state_dict=program.state_dict,
        preserve_ops=nxp.default_preserve_ops,
    )
    with (
        mock.patch.object(nxp.NeutronCompilerManager, "compile", return_value=b""),
        mock.patch.object(nxp.PayloadComposer, "get_binary_payload", return_value=b""),
    ):
        edge = to_edge_transform_and_lower(
            program,
            transform_passes=NeutronEdgePassManager(),
            partitioner=[partitioner],
            compile_config=UNCHECKED,
        )
    return Outcome(left_on_cpu(edge))
