from django.dispatch import Signal

# Sent inside the transaction of every change of rights, for the audit app above this one to record.
# Arguments: action, organisation_id, actor, user, details.
account_changed = Signal()
# Sent with `group` and `by`, in the organisation's scope, just before the group is deleted.
group_ending = Signal()
