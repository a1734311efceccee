"""A text of many megabytes that goes to a client without being joined."""

from pydantic import BaseModel, model_serializer


class TextInPieces(BaseModel):
    """In JSON it is one string. Joined, one emoji would make each character take four bytes."""

    pieces: list[str]

    @model_serializer
    def _joined(self) -> str:
        return "".join(self.pieces)
