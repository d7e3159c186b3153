import pytest

from dashboard.incidents.errors import InvalidNoteLengthError
from dashboard.incidents.models import Incident, Note
from dashboard.incidents.services import add_note


@pytest.mark.parametrize("text", ["", " \n", "x" * 2001], ids=["empty", "blank", "too long"])
def test_add_note_rejects_invalid_length(simulation, create_local_token, actor, text):
    simulation.overload_token(create_local_token())

    with pytest.raises(InvalidNoteLengthError):
        add_note(actor=actor, incident=Incident.objects.get(), text=text)

    assert not Note.objects.exists()
