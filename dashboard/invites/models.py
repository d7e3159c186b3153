"""The account's organizations and their recent invitations, without invitee email addresses."""

from django.db import models


class OrganizationSupport(models.Model):
    """A singleton row that records whether the Nodaro instance supports organizations."""

    instance_has_organizations = models.BooleanField()

    class Meta:
        db_table = "invites_membership"


class Organization(models.Model):
    id = models.CharField(primary_key=True, max_length=64)
    name = models.TextField()
    error_code = models.TextField(default="")  # Nodaro's error for the invitation list.
    read_at = models.DateTimeField(null=True)  # The start of the last successful sync.
    attempted_at = models.DateTimeField(null=True)  # The start of the last sync.
    call_count = models.IntegerField(default=0)  # The API calls that a sync needs.


class Invitation(models.Model):
    id = models.CharField(primary_key=True, max_length=64)
    organization = models.ForeignKey(Organization, models.CASCADE, related_name="invitations")
    frees_at = models.DateTimeField()  # When it stops counting against the cap.
