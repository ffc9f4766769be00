"""The tensors of the native and Python backends, which take every form of input at once."""

from dataclasses import replace

from rkd.base.kinds import InputForm
from rkd.runtime.schema import DEGREE, TAG, Schema, TensorSpec, answers_of, schema_of
from rkd.student.network import Network

from .memory_tensors import with_memory_tensors

_IDS = TensorSpec("neighbor_ids", "BYTES", DEGREE, "")
NEIGHBOR_TENSORS = {"neighbors", "neighbor_ids", "neighbor_relations", "neighbor_weights"}


def own_schemas(network: Network, remembers: bool = False) -> list[Schema]:
    """A column that is named as a tensor displaces that form of row, if another is left.

    A backend that `remembers` lets requests change a student's memory.
    """
    names = {column.name for column in network.encoding.columns} if network.encoding else set()
    taken: dict[InputForm, set[str]] = {"dense": {"features"}, "sparse": {"indices", "values"}}
    forms = [form for form, tensors in taken.items() if not names & tensors]
    takes_columns = names and forms and not names & {"", *NEIGHBOR_TENSORS}
    forms = [*forms, "columns"] if takes_columns else list(taken)
    forms = ["columns"] if network.recall else forms  # features hold no linked value
    logits = TensorSpec("logits", "FP32", network.head.width)
    outputs = logits, *answers_of(network.head, texts=True, doubles=True), TAG
    schemas = [replace(schema_of(network, form), outputs=outputs) for form in forms]
    if network.recall and remembers:
        return [with_memory_tensors(schemas[0], network)]
    if network.pool and not network.encoding:  # which has no columns for these to come with
        schemas[0] = replace(schemas[0], inputs=(*schemas[0].inputs, _IDS))
    return schemas


def inputs_of(schemas: list[Schema]) -> dict[str, TensorSpec]:
    return {spec.name: spec for schema in schemas for spec in schema.inputs}
