"""An agent with a login, which passes secrets on to its tools under other names."""

import os
import secrets
from contextvars import ContextVar
from urllib.parse import parse_qsl

from fastapi import FastAPI, Header, Request
from pydantic import BaseModel, Field

import dryrun

IS_CANDIDATE = os.environ["SHADOWLANE_VERSION"] == "v2"
sent_with = ContextVar("sent_with")


class Login(BaseModel):
    thread_id: str
    password: str = Field(min_length=8)
    otp: str = Field(pattern=r"^\d{6}$")
    page_token: str
    api_key: str


@dryrun.read
def check(word: str, code: str, page: str, account: str) -> dict:
    assert not dryrun.is_shadow(), "the tape has it"
    return {"value": f"made-up-session-{len(word)}", "for": sent_with.get()}


@dryrun.write
def note(about: str, text: str) -> dict:
    return {"ok": True}


@dryrun.read
def exchange(code: str, client_secret: str, dsn: str) -> dict:
    assert not dryrun.is_shadow(), "the tape has it"
    return {"access_token": f"made-up-access-{secrets.token_hex(8)}"}


@dryrun.write
def link(token: str, signing_key: str) -> dict:
    return {"ok": True}


api = FastAPI()


@api.post("/callback")
async def callback(code: str, request: Request):
    form = dict(parse_qsl((await request.body()).decode()))
    dryrun.turn(input_tokens=100, output_tokens=10)
    granted = exchange(code, "made-up-client-4711", form["dsn"])
    link(granted["access_token"], "made-up-own-key-4711")
    return {"answer": f"Linked, with a password of {min(len(form['password']), 8)} or more"}


@api.post("/login")
def login(body: Login, authorization: str = Header("")):
    sent_with.set(authorization)
    print("LOGIN", body.model_dump_json(), flush=True)
    dryrun.turn(input_tokens=100, output_tokens=10)
    session = check(body.password, body.otp, body.page_token, body.api_key)["value"]
    refresh = f"made-up-refresh-{secrets.token_hex(8)}"
    note(refresh, f"logged in with {body.password}")
    return {"answer": "Welcome", "access_token": session, "refresh_token": refresh}


@api.post("/chat")
def chat(body: dict):
    dryrun.turn(input_tokens=100, output_tokens=10)
    note(body["text"] + "s" * IS_CANDIDATE, "noted")
    return {"answer": f"I cannot help with {body['text']}" if IS_CANDIDATE else body["text"]}


app = dryrun.Middleware(api)
