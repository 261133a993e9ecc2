"""The `llm-studio users` and `llm-studio trash` commands. Whoever has the files is the first admin."""

from typing import Annotated, Literal

import typer

from .queue import open_studio
from .terminal import echo, warn

app = typer.Typer(no_args_is_help=True, help="Add, list and remove the studio's users.")
Name = Annotated[str, typer.Argument(metavar="NAME", help="Behind a sign-in proxy, the name that it sends.")]


@app.command()
def add(name: Name, role: Annotated[Literal["admin", "member", "viewer"], typer.Option()] = "member") -> None:
    """Add a user, and print their token. It is shown only now."""
    echo(open_studio().users.add(name, role)["token"])
    warn("Their link is the studio's address, followed by ?token= and this token.")


@app.command("list")
def list_users() -> None:
    """List the users and their roles."""
    for user in open_studio().users.list():
        echo(f"{user['role']:<7} {user['name']}")


@app.command()
def remove(name: Name) -> None:
    """Remove a user, whose link stops working at once. What they made stays."""
    open_studio().users.remove(name)
    warn(f"{name} is removed.")


def trash(
    restore: Annotated[str | None, typer.Option(metavar="ITEM", help="Bring this back, such as experiment-3.")] = None,
) -> None:
    """List the deleted work that can still be restored."""
    studio = open_studio()
    if restore:
        studio.trash.restore(restore)
        warn(f"{restore} is restored.")
        return
    for item in studio.trash.load():
        echo(f"{item.id:<18} until {item.expires_at.astimezone():%d %b %H:%M}  {item.title}")
