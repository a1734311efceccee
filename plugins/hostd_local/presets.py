"""Models that hostd knows by name. They are small, and need simplified tools."""

from dataclasses import dataclass, replace
from importlib.resources import files

from runtime_bridge import ToolSpec

from .sources import HubModel


@dataclass(frozen=True, slots=True)
class ModelPreset:
    """A known model: its repository, its download size and its chat template."""

    repository: str
    download_bytes: int
    template_file: str

    @property
    def template(self) -> str:
        """The chat template, which replaces the model's own."""
        return (files(__package__) / "templates" / self.template_file).read_text("utf-8")

    @property
    def notice(self) -> str:
        """The warning about the model's quality that the user sees."""
        return (
            f"The local model {self.repository.partition('/')[2]} is small: it can answer simple "
            "questions, and makes mistakes. For real work set OPENAI_API_KEY or "
            "ANTHROPIC_API_KEY, or choose a larger model (docs/local-model.md)."
        )


DEFAULT = ModelPreset("HuggingFaceTB/SmolLM2-1.7B-Instruct", 3_424_887_180, "smollm2.jinja")
PRESETS = (DEFAULT, ModelPreset("HuggingFaceTB/SmolLM3-3B", 6_167_501_701, "smollm3.jinja"))


def preset_of(source: object) -> ModelPreset | None:
    """Return the preset for a model source, if it has one."""
    name = source.repository.lower() if isinstance(source, HubModel) else None
    return next((preset for preset in PRESETS if preset.repository.lower() == name), None)


def simplified(tool: ToolSpec) -> ToolSpec:
    """Reduce a tool to its required arguments, each with only its first allowed type.

    A small model invents a value for every argument that it is offered, and reads prompts slowly.
    """
    required = tool.input_schema.get("required", [])
    properties = {
        name: schema["anyOf"][0] if isinstance(schema, dict) and "anyOf" in schema else schema
        for name, schema in tool.input_schema.get("properties", {}).items()
        if name in required
    }
    return replace(tool, input_schema={**tool.input_schema, "properties": properties})
