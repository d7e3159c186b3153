"""Shared form classes and widgets."""

from collections.abc import Callable

from django import forms

from dashboard.core.errors import TokendeckError


class ServiceForm(forms.Form):
    """A form whose fields are the keyword arguments of one service function."""

    error_field: str | None = None

    def call_service(self, service: Callable[..., object]) -> bool:
        """Call `service` if the form is valid and return whether it succeeded.

        A `TokendeckError` from `service` becomes a form error.
        """
        if self.is_valid():
            try:
                service(**self.cleaned_data)
            except TokendeckError as error:
                self.add_service_error(error)
        return self.is_valid()

    def add_service_error(self, error: TokendeckError) -> None:
        self.add_error(self.error_field, str(error))


def build_number_input() -> forms.TextInput:
    """Return a text input, because a number input silently drops full-width digits and spaces."""
    return forms.TextInput({"inputmode": "numeric", "autocomplete": "off"})
