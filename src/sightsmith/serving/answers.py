"""The shapes of the server's answers and errors, for its OpenAPI schema.

The routes write their JSON themselves, so these classes only describe it. People generate clients from the schema,
which shows each class's name and docstring, so the names must not change.
"""

from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from sightsmith.model.prediction import Guess

_ERROR_CAUSES = {
    400: "The body is not valid multipart form data.",
    401: "The token is missing or wrong.",
    408: "The upload took too long.",
    413: "There are too many bytes or pixels.",
    422: "There is no file, or it is not a readable picture, or the model's region or tiles do not fit it.",
    500: "The server failed on this request.",
    503: "The queue is full; see Retry-After.",
}


_Box = Annotated[
    list[int],
    Field(
        description="Only from a tiled model: the place of the strongest evidence, as left, top, right and bottom in "
        "the pixels of the upright picture."
    ),
]


class Answer(BaseModel):
    """The answer of a model that gives labels."""

    model_config = ConfigDict(extra="forbid")

    path: str | None = Field(description="The upload's name.")
    label: str = Field(description="The likeliest class.")
    probability: float
    top: list[Guess]
    unknown: bool | None = Field(description="Whether the picture is unlike the training pictures.")
    novelty: float | None
    labels: list[str] = Field([], description="Only from a multi-label model: the classes over their thresholds.")
    needs_review: bool | None = Field(description="Null where the model has no error target.")
    reason: str = Field("", description="Only if the answer needs review: why, in words for a person.")
    box: _Box = []


class Valued(BaseModel):
    """The answer of a model that gives a number."""

    model_config = ConfigDict(extra="forbid")

    path: str | None = Field(description="The upload's name.")
    value: float
    interval: list[float] = Field(description="The low and the high end. It holds 90% of true values.")
    unit: str = Field("", description="Only if the training labels had one: the unit of the value and the interval.")
    unknown: bool | None = Field(description="Whether the picture is unlike the training pictures.")
    novelty: float | None
    box: _Box = []


class _HeatMapFields(BaseModel):
    """The fields that /explain adds to an answer."""

    picture: str = Field(description="The whole picture, with any region and box outlined, as a data URL.")
    heat: str = Field(description="Its heat map, as a data URL.")
    crop: list[float] = Field(description="The part that the network saw: left, top, right and bottom, from 0 to 1.")
    close_up: str = Field(
        "", description="Only from a model with tiles or a region: the box, or else the region, as a data URL."
    )


class Explained(_HeatMapFields, Answer):
    """An answer with its heat map."""


class ExplainedValue(_HeatMapFields, Valued):
    """A value with its heat map."""


class AnswerSchemas(NamedTuple):
    """The shapes of the answers of /predict and of /explain."""

    prediction: type[BaseModel]
    explanation: type[BaseModel]


# The key is the name of a model's outputs, which is `Deciding.output_name`.
SCHEMAS = {"probabilities": AnswerSchemas(Answer, Explained), "value": AnswerSchemas(Valued, ExplainedValue)}


class Health(BaseModel):
    """The answer of /health."""

    status: str


class Error(BaseModel):
    """The answer to a request that has failed."""

    error: str = Field(description="The cause, and what to do about it.")
    path: str | None = Field(None, description="The upload's name, if the fault is in the picture.")


def error_responses(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Describe the errors with these statuses, or by default all errors, for the `responses` of a FastAPI route."""
    content = {"application/json": {"schema": Error.model_json_schema()}}
    return {status: {"description": _ERROR_CAUSES[status], "content": content} for status in statuses or _ERROR_CAUSES}
