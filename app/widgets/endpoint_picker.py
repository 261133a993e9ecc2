"""The dropdown of saved endpoints' models, which fills in a model's or a judge's fields."""

from h2o_wave import Component, ui

from llm_studio.errors import InputError
from llm_studio.records.saved_endpoints import SavedEndpoint

from .fields import MODEL_HINT, dropdown_choices
from .page import Page


class EndpointPickerMixin(Page):
    def endpoint_picker(
        self, field: str, width: str, *, label: str = "Or a saved endpoint's model"
    ) -> Component | None:
        """Returns None while no endpoint is saved. The choice goes to `use_endpoint_model`."""
        names = [f"{each.name}#{model}" for each in self.studio.endpoints.load() for model in each.models or [""]]
        choices = dropdown_choices({name: name.replace("#", ": ", 1).removesuffix(": ") for name in names})
        name = f"endpoint_model:{field}"
        self.state.transient.add(name)
        dropdown = ui.dropdown(
            name, label, "Choose one", self.get_text(name), choices=choices, trigger=True, width=width
        )
        return dropdown if names else None

    def get_model_name(self, field: str) -> str:
        if not (name := self.get_text(field).strip()):
            raise InputError(f"Type the model's name. {MODEL_HINT}.")
        return name

    def on_endpoint_model(self, field: str) -> None:
        name, _, model = str(self.state.pop(f"endpoint_model:{field}")).partition("#")
        self.use_endpoint_model(field, self.studio.endpoints.get(name), model)

    def use_endpoint_model(self, field: str, endpoint: SavedEndpoint, model: str) -> None:
        """A judge has its address in a field of its own, beside `model` or `judge.model`."""
        if field.rpartition(".")[2] == "model":
            self.state |= {field: model, f"{field.removesuffix('model')}url": endpoint.url}
        else:
            earlier = self.get_text(field).split() if field == "pairs.other_models" else []
            self.state[field] = " ".join([*earlier, f"{endpoint.name}#{model}"])
