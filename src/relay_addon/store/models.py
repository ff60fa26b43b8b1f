"""The tables as they are today. Times are UTC."""

from peewee import CompositeKey, DateTimeField, DoubleField, IntegerField, Model, TextField


class OfSession(Model):
    session_id = TextField()
    combo_name = TextField()


class HandoffRow(OfSession):
    from_account = TextField()
    summary = TextField()
    key_decisions = TextField()
    task_progress = TextField()
    active_entities = TextField()
    message_count = IntegerField()
    model = TextField()
    warning_threshold_pct = DoubleField()
    generated_at = DateTimeField()
    expires_at = DateTimeField()

    class Meta:
        table_name = "context_handoffs"
        primary_key = CompositeKey("session_id", "combo_name")


class SessionRow(OfSession):
    account = TextField()
    tip = TextField()
    state = TextField()
    seen_at = DateTimeField()

    class Meta:
        table_name = "relay_sessions"
        primary_key = CompositeKey("session_id", "combo_name")


class DeliveryRow(OfSession):
    delivered_at = DateTimeField()
    delivery = TextField()

    class Meta:
        table_name = "relay_deliveries"
        primary_key = CompositeKey("session_id", "combo_name", "delivered_at")


class QuotaRow(Model):
    account = TextField()
    limit_name = TextField()
    label = TextField()
    quota = TextField()
    seen_at = DateTimeField()

    class Meta:
        table_name = "relay_quotas"
        primary_key = CompositeKey("account", "limit_name")


SESSION_TABLES = (HandoffRow, DeliveryRow, SessionRow)
TABLES = (*SESSION_TABLES, QuotaRow)
