from django.db import models
from django.db.models import Q

from agentstate.accounts.models import Organisation
from agentstate.core.clock import Now
from agentstate.core.policies import NOT_FOR_MEMBERS, Policy


class Job(models.Model):
    """Background work that is not done yet. The row is deleted when the work is done."""

    class Kind(models.TextChoices):
        NOTIFICATION = "notification", "Sending a notification"
        IMPORT = "import", "Importing a file"
        DISTILLATION = "distillation", "Drawing memories out of a chat"
        FILE_REMOVAL = "file_removal", "Deleting files from storage"
        EVIDENCE = "evidence", "Finding where a request's values came from"
        SLACK_MESSAGES = "slack_messages", "Showing a request in Slack"
        SLACK_BACKLOG = "slack_backlog", "Showing a reviewer's waiting requests in Slack"
        INDEXING = "indexing", "Indexing documents"
        UNDO = "undo", "Starting undos"
        REHEARSAL = "rehearsal", "A rehearsal"
        # No worker takes this kind, since only the command has the candidate's code.
        COMMAND_REHEARSAL = "command_rehearsal", "A rehearsal from the command line"

    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="+")
    kind = models.CharField(max_length=20, choices=Kind)
    # What it is about, unless that has a key to the job: a path, or a conversation's id.
    subject = models.TextField(blank=True)
    # Of the jobs of one kind in one lane, one runs at a time, in the order in which they fall due.
    lane = models.CharField(max_length=64)

    # As for a run: a claim counts the epoch up, and `due_at` is the end of a wait or of a lease.
    due_at = models.DateTimeField()
    epoch = models.IntegerField(default=0)
    is_held = models.BooleanField(default=False)

    failures = models.IntegerField(default=0)  # Errors and crashes since it last made progress.
    error = models.TextField(blank=True)  # The last one. It quotes nobody's data.
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        indexes = [
            models.Index(fields=["due_at"], name="job_due"),
            models.Index(fields=["kind", "lane", "due_at"], name="job_by_lane"),
        ]
        constraints = [
            Policy(NOT_FOR_MEMBERS, name="job_scope"),
            models.UniqueConstraint(
                fields=["kind", "lane"], condition=Q(is_held=True), name="one_job_held_per_lane"
            ),
            models.UniqueConstraint(
                fields=["subject"], condition=Q(kind="distillation"), name="one_job_per_chat"
            ),
        ]


def job_key() -> "models.OneToOneField[Job | None, Job | None]":
    """A key to the job of a row whose work is unfinished. It becomes NULL when the job ends."""
    return models.OneToOneField(Job, models.SET_NULL, null=True, related_name="+")
