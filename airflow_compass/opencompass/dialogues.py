"""OpenCompass's words for the roles and the parts of a dialogue."""

TO_OPENCOMPASS_ROLE = {"user": "HUMAN", "assistant": "BOT", "system": "SYSTEM"}
FROM_OPENCOMPASS_ROLE = {opencompass_role: role for role, opencompass_role in TO_OPENCOMPASS_ROLE.items()}

DIALOGUE_PARTS = ("begin", "round", "end")
"""The keys of a template that is a dialogue, in the order in which their turns are sent."""
