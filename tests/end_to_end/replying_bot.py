"""A bot that replies through the library's message. Run as a script, it gets some messages."""

import os
import sys
import uuid
from email.message import Message

import dryrun


@dryrun.entry(conversation="chat")
def on_message(chat, message):
    dryrun.turn(input_tokens=10, output_tokens=1)
    message.set_payload(os.environ.get("REPLY", "Hello, it has shipped."))
    message.add_header("To", message.rooms[int(os.environ.get("ROOM", 0))], id=str(uuid.uuid4()))


if __name__ == "__main__":
    for chat in range(int(sys.argv[1])):
        message = Message()
        message.rooms = [str(uuid.uuid4()), str(uuid.uuid4())]
        on_message(f"chat {chat}", message)
        assert message.get_payload() == "Hello, it has shipped."
