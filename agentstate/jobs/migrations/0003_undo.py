from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0002_review_desk"),
    ]

    operations = [
        migrations.AlterField(
            model_name="job",
            name="kind",
            field=models.CharField(
                choices=[
                    ("notification", "Sending a notification"),
                    ("import", "Importing a file"),
                    ("distillation", "Drawing memories out of a chat"),
                    ("file_removal", "Deleting files from storage"),
                    ("evidence", "Finding where a request's values came from"),
                    ("slack_messages", "Showing a request in Slack"),
                    ("slack_backlog", "Showing a reviewer's waiting requests in Slack"),
                    ("undo", "Starting undos"),
                    ("rehearsal", "A rehearsal"),
                    ("command_rehearsal", "A rehearsal from the command line"),
                ],
                max_length=20,
            ),
        ),
    ]
