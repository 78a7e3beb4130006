"""Apps with per-user auth: `python -m tests.dryrun.runtime.logins NAME PORT`.

Only the live process knows any user, and each process has a secret key of its own.
"""

import os
import secrets
import sys
from typing import Annotated

import dryrun

dryrun.replay_logins()
IS_LIVE = not dryrun.is_shadow()
TOKENS = {"token-of-alice": "alice", "token-of-bobby": "bob"} if IS_LIVE else {}
PASSWORD_HASH = "hash-of-the-password"


class Account:
    def __init__(self, name, token):
        self.name, self.password_hash, self.sent = name, PASSWORD_HASH, f"Bearer {token}"


@dryrun.read
def owner_of(token):
    return TOKENS.get(token)


def fastapi_app():
    import pydantic
    import sqlalchemy.orm as orm
    from fastapi import Depends, FastAPI, HTTPException, Request
    from fastapi.responses import JSONResponse
    from fastapi.security import OAuth2PasswordBearer
    from starlette.middleware.sessions import SessionMiddleware

    global Claims, Row

    class Claims(pydantic.BaseModel):
        sub: str
        raw: str

    class Base(orm.DeclarativeBase):
        pass

    class Row(Base):
        __tablename__ = "users"
        name: orm.Mapped[str] = orm.mapped_column(primary_key=True)
        hashed_password: orm.Mapped[str]

    Claims.__qualname__, Row.__qualname__ = "Claims", "Row"
    api = FastAPI()
    api.add_middleware(SessionMiddleware, secret_key=secrets.token_hex())

    def claims(token: Annotated[str, Depends(OAuth2PasswordBearer("token"))]):
        if token not in TOKENS:
            raise HTTPException(401, f"unknown token {token}")
        return Claims(sub=owner_of(token), raw=token)

    @dryrun.user
    async def current_user(request: Request, found: Annotated[Claims, Depends(claims)]):
        request.state.claims = found
        return Row(name=found.sub, hashed_password=PASSWORD_HASH)

    @api.post("/dependency")
    def dependency(request: Request, user: Annotated[Row, Depends(current_user)]):
        assert request.state.claims.sub == user.name
        return user.name

    @dryrun.user(key=lambda account: account.name, load=lambda name: Account(name, ""))
    def verify(token):
        if token not in TOKENS:
            raise HTTPException(401, f"unknown token {token}")
        return Account(owner_of(token), token)

    @api.post("/by-hand")
    def by_hand(request: Request):
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        return verify(token).name if scheme == "Bearer" else JSONResponse("no token", 401)

    @api.get("/login")
    def login(request: Request, name: str):
        request.session["name"] = name

    @api.post("/session")
    def session(request: Request):
        return request.session["name"]

    @api.post("/address")
    def address(request: Request):
        return f"{request.client.host} {request.url.scheme}"

    return dryrun.Middleware(api)


def flask_app():
    import flask
    import flask_login
    import flask_wtf.csrf

    global Member

    class Member(flask_login.UserMixin, Account):
        def get_id(self):
            return self.name

    Member.__qualname__ = "Member"
    app, tokens = flask.Flask(__name__), flask.Blueprint("tokens", __name__)
    app.secret_key = secrets.token_hex()
    flask_wtf.csrf.CSRFProtect(app).exempt(tokens)
    flask_login.LoginManager(app).user_loader(lambda name: Member(name, "") if IS_LIVE else None)

    @tokens.before_request
    @dryrun.user
    def authenticate():
        token = flask.request.headers.get("authorization", "").removeprefix("Bearer ")
        if token not in TOKENS:
            return flask.jsonify("no"), 401
        flask.g.user = Account(owner_of(token), token)
        return None

    tokens.post("/before-request")(lambda: flask.jsonify(flask.g.user.name))
    app.register_blueprint(tokens)

    @app.get("/login")
    def login():
        flask.session["name"] = flask.request.args["name"]
        flask_login.login_user(Member(flask.session["name"], ""))
        return flask_wtf.csrf.generate_csrf()

    @app.post("/session")
    @flask_login.login_required
    def session():
        assert flask.session["name"] == flask_login.current_user.name
        return flask.jsonify(flask.session["name"])

    @app.post("/address")
    def address():
        return flask.jsonify(f"{flask.request.remote_addr} {flask.request.scheme}")

    app.extensions["csrf"].exempt(address)
    return dryrun.WSGIMiddleware(app)


def django_app():
    import django
    from django.conf import settings

    settings.configure(
        SECRET_KEY=secrets.token_hex(),
        ROOT_URLCONF=__name__,
        ALLOWED_HOSTS=["*"],
        DATABASES={
            "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{os.getpid()}.db"}
        },
        INSTALLED_APPS=[
            *(f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions")),
            "rest_framework.authtoken",
        ],
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
        ],
    )
    django.setup()
    from django.contrib import auth
    from django.contrib.auth.decorators import login_required
    from django.contrib.auth.models import User
    from django.core.management import call_command
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse, JsonResponse
    from django.middleware.csrf import get_token
    from django.urls import path
    from rest_framework import authentication, permissions, response, views
    from rest_framework.authtoken.models import Token

    if IS_LIVE:  # the shadow's database has no tables, so any use of it fails
        call_command("migrate", verbosity=0)
    for token, name in TOKENS.items():
        Token.objects.create(
            key=token, user=User.objects.create(username=name, password=PASSWORD_HASH)
        )

    def login(request):
        auth.login(request, User.objects.get(username=request.GET["name"]))
        request.session["name"] = request.GET["name"]
        return HttpResponse(get_token(request))

    @login_required
    def session(request):
        assert isinstance(request.user, User) and request.user.pk
        assert request.session["name"] == request.user.username
        request.session["visits"] = 1
        return JsonResponse(request.user.username, safe=False)

    class Bearer(authentication.TokenAuthentication):
        keyword = "Bearer"

    class Rest(views.APIView):
        authentication_classes = (authentication.SessionAuthentication, Bearer)
        permission_classes = (permissions.IsAuthenticated,)

        def post(self, request):
            return response.Response(request.user.username)

    global urlpatterns
    urlpatterns = [path("login", login), path("session", session), path("rest", Rest.as_view())]
    return dryrun.WSGIMiddleware(get_wsgi_application())


if __name__ == "__main__":
    import uvicorn

    app = globals()[f"{sys.argv[1]}_app"]()
    interface = "wsgi" if isinstance(app, dryrun.WSGIMiddleware) else "asgi3"
    uvicorn.run(app, port=int(sys.argv[2]), interface=interface, log_level="warning")
