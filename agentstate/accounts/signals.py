from django.dispatch import Signal

# Sent inside the transaction of every change of rights, for the audit app above this one to record.
# Arguments: action, organisation_id, actor, user, details.
account_changed = Signal()
