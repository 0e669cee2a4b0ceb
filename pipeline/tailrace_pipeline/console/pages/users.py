"""Users and grants. Each change is made by running the matching SQL statement."""

from fastapi import APIRouter, Response

from tailrace.sql.engine.context import Access
from tailrace.sql.statements.grants import ShowGrants
from tailrace.sql.statements.permissions import ShowUsers
from tailrace.sql.syntax.tokens import quoted
from tailrace_pipeline.console.jobs.scripts import new_name
from tailrace_pipeline.console.pages.account import new_password
from tailrace_pipeline.console.request_context import SignedIn, UserRequest
from tailrace_pipeline.console.web.errors import unreadable_form
from tailrace_pipeline.console.web.urls import path

router = APIRouter(prefix="/users")


@router.get("")
def list_users(request: SignedIn) -> Response:
    _administered(request)
    users, grants = (shown.run(request.context).to_pylist() for shown in (ShowUsers(), ShowGrants(None, None)))
    return request.render("users.html", users=users, grants=grants)


@router.post("")
def create_user(request: SignedIn) -> Response:
    name = request.field("name").strip()
    with request.attempt():
        admin = " ADMIN" if request.field("is_admin") else ""
        request.execute(f"CREATE USER {new_name(name)} PASSWORD {new_password(request)}{admin}")
        return request.redirect(path("users", name), request.gettext("Created the user %(name)s.", name=name))
    return list_users(request)


@router.get("/{name:name}")
def show_user(request: SignedIn, name: str) -> Response:
    context = request.context
    databases = _administered(request)
    name = context.users.find(name)
    grants = ShowGrants(name, None).run(context).to_pylist()
    return request.render(
        "user.html",
        user=next(user for user in ShowUsers().run(context).to_pylist() if user["name"] == name),
        databases=databases,
        held={grant["database"]: grant["access"] for grant in grants if grant["table"] is None},
        tokens=request.app_state.tokens.of(name) if context.is_admin else [],
    )


@router.post("/{name:name}")
def change_user(request: SignedIn, name: str) -> Response:
    user = quoted(name)
    with request.attempt():
        match request.field("action"):
            case "grant":
                request.execute(_grant(user, quoted(request.field("database")), request.field("access")))
            case "password":
                request.context.require_owner("change another user's password")
                request.execute(f"ALTER USER {user} PASSWORD {new_password(request)}")
            case "role":
                request.execute(f"ALTER USER {user} {'ADMIN' if request.field('is_admin') else 'NOT ADMIN'}")
            case "revoke":
                request.context.require_owner("revoke another user's tokens")
                request.app_state.tokens.revoke(request.context.users.find(name), request.field("token"))
            case "delete":
                request.execute(f"DROP USER {user}")
                return request.redirect("/users", request.gettext("Deleted %(name)s.", name=name))
            case _:
                raise unreadable_form()
        return request.redirect(path("users", name), request.gettext("Saved the change to %(name)s.", name=name))
    return show_user(request, name)


def _grant(user: str, database: str, access: str) -> str:
    """Return the SQL that sets this access. It grants before it revokes, so a right that stays is never missing."""
    wanted = Access[access] if access in Access.__members__ else 0
    statements = [f"GRANT {access} ON DATABASE {database} TO {user}"] if wanted else []
    if wanted < Access.ADMIN:
        statements.append(f"REVOKE {Access(wanted + 1).name} ON DATABASE {database} FROM {user}")
    return ";\n".join(statements)


def _administered(request: UserRequest) -> list[str]:
    if not (databases := request.context.databases(Access.ADMIN)):
        request.context.require_owner("manage users")
    return databases
