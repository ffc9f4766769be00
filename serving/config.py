"""`config.pbtxt`, built with Triton's own protobuf classes, which also escape users' text."""

from pathlib import Path
from typing import Any

from rkd.base.errors import RkdError, require
from rkd.export.profiles import largest_widths, usual_widths
from rkd.runtime.schema import Schema, TensorSpec
from rkd.runtime.student import Student

from . import reason_tensors
from .contract import PARAMETER, Contract, Interface
from .deployment import Deployment
from .native.build import BACKEND
from .own_schemas import inputs_of

CONFIG_FILE, LABEL_FILE = "config.pbtxt", "labels.txt"
CPU_PARAMETER = "rkd_cpu"


def _protobuf() -> tuple[Any, Any]:
    names = "tritonclient.grpc.model_config_pb2", "google.protobuf.text_format"
    return require(names[0], "triton"), require(names[1], "triton")


def write(config: Any, folder: Path) -> None:
    (folder / CONFIG_FILE).write_text(_protobuf()[1].MessageToString(config), encoding="utf-8")


def read(model: Path) -> Any:
    messages, text_format = _protobuf()
    if not (model / CONFIG_FILE).is_file():
        raise RkdError(f"{model} exists and is not a Triton model. Choose another --name or --out.")
    try:
        return text_format.Parse((model / CONFIG_FILE).read_bytes(), messages.ModelConfig())
    except (text_format.ParseError, UnicodeError) as error:
        raise RkdError(f"{model / CONFIG_FILE} cannot be read: {error}") from None


def backend_of(config: Any) -> str:
    """As `--backend` names it."""
    return "native" if config.backend == BACKEND else str(config.backend)


def contract_in(config: Any) -> Contract:
    parameters = {key: value.string_value for key, value in config.parameters.items()}
    return Contract.of(parameters, config.name)


def set_contract(config: Any, contract: Contract) -> None:
    config.parameters[PARAMETER].string_value = contract.to_text()
    if len({student["num_features"] for student in contract.students.values()}) > 1:
        for tensor in config.input:
            if tensor.name == "features" and "dense" in contract.forms:
                tensor.dims[0] = -1  # each version checks its own width


def label_lines(student: Student) -> str:
    """One line a class, whatever the labels hold."""
    return "".join(" ".join(str(label).splitlines()) + "\n" for label in student.classes)


def model_config(student: Student, name: str, deployment: Deployment) -> Any:
    """For a model's first version."""
    backend, schemas = deployment.backend, deployment.schemas(student.network)
    config = _protobuf()[0].ModelConfig(name=name, max_batch_size=deployment.max_batch)
    config.backend = BACKEND if backend == "native" else backend
    for spec in inputs_of(schemas).values():
        ragged = backend == "python" and isinstance(spec.width, str)
        config.input.add(**_declared(spec), optional=deployment.own, allow_ragged_batch=ragged)
    for spec in schemas[0].outputs:
        by_class = student.classes and spec.name in {"logits", "probabilities"}
        config.output.add(**_declared(spec), label_filename=LABEL_FILE if by_class else "")
    if deployment.own:
        if clash := inputs_of(schemas).keys() & {spec.name for spec in reason_tensors.INPUTS}:
            raise RkdError(f"The column {min(clash)!r} has the name of a tensor; rename it.")
        declare_reasons(config)
    if backend != "native":  # which answers a row in less time than merging takes
        config.dynamic_batching.SetInParent()  # no delay: only requests that wait are merged
    config.instance_group.add(count=deployment.instances)
    set_device(config, deployment)
    contract = _contract(student, deployment, schemas)
    if not deployment.own:  # which warm themselves up
        _add_warmup(config, schemas[0], contract.pad_to)
    if backend == "onnxruntime":
        for pool in ("intra", "inter"):
            config.parameters[f"{pool}_op_thread_count"].string_value = "1"
    if backend == "native":
        config.parameters[CPU_PARAMETER].string_value = deployment.cpu
    if backend == "tensorrt":
        config.optimization.cuda.graphs = not contract.pad_to
    set_contract(config, contract)
    return config


def declare_reasons(config: Any) -> None:
    """Add the reasons' tensors, unless the config has them."""
    if all(tensor.name != reason_tensors.TOP for tensor in config.input):
        for spec in reason_tensors.INPUTS:
            config.input.add(**_declared(spec), optional=True)
        for spec in reason_tensors.OUTPUTS:
            config.output.add(**_declared(spec))


def set_device(config: Any, deployment: Deployment) -> None:
    for group in config.instance_group:
        group.kind = "KIND_GPU" if deployment.gpu or config.backend == "tensorrt" else "KIND_CPU"
        if group.kind == group.KIND_CPU:
            del group.gpus[:]
    if config.backend == "onnxruntime":
        accelerators = config.optimization.execution_accelerators.gpu_execution_accelerator
        if deployment.gpu and not accelerators:
            accelerators.add(name="cuda").parameters["use_tf32"] = "0"
        elif accelerators and not deployment.gpu:
            del accelerators[:]


def _declared(spec: TensorSpec) -> dict[str, Any]:
    return {
        "name": spec.name,
        "data_type": "TYPE_STRING" if spec.datatype == "BYTES" else f"TYPE_{spec.datatype}",
        "dims": [-1 if isinstance(spec.width, str) else spec.width],
    }


def _contract(student: Student, deployment: Deployment, schemas: list[Schema]) -> Contract:
    interface, usual = Interface.of(student.network), usual_widths(student)
    varying = {spec.name: spec.width for spec in schemas[0].inputs if isinstance(spec.width, str)}
    largest = largest_widths(student) if deployment.backend == "tensorrt" else {}
    return Contract(
        is_graph=not deployment.own,
        forms=[schema.form for schema in schemas],
        classes=student.classes,
        relations=[relation.name for relation in interface.relations],
        layout=interface.layout,
        pad_to={} if deployment.own else {name: usual[width] for name, width in varying.items()},
        most={name: largest[width] for name, width in varying.items() if largest},
    ).with_version(1, interface)


def _add_warmup(config: Any, schema: Schema, pad_to: dict[str, int]) -> None:
    """Zeros: random bytes would be bad indices, and real rows are the user's data."""
    warmup = config.model_warmup.add(name=schema.form, batch_size=1)
    for spec in schema.inputs:
        sample = warmup.inputs[spec.name]
        sample.data_type, sample.zero_data = _declared(spec)["data_type"], True
        sample.dims[:] = [pad_to.get(spec.name, spec.width)]
