"""Adapters from each platform's raw payloads to events. None of them imports an SDK."""

from .base import Channel, Message, Options
from .discord import Discord
from .feishu import Feishu
from .fields import Fields
from .googlechat import GoogleChat
from .matrix import Matrix
from .slack import Slack
from .telegram import Telegram

__all__ = [
    "Channel",
    "Discord",
    "Feishu",
    "Fields",
    "GoogleChat",
    "Matrix",
    "Message",
    "Options",
    "Slack",
    "Telegram",
]
