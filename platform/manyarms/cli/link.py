import click

from manyarms.cli._database import uses_database


@click.command("link")
@click.option("--email", help="The account to sign in to.  [default: the first admin]")
@uses_database
def command(email: str | None) -> None:
    """Print a fresh sign-in link."""
    from django.contrib.auth.models import User

    from experiments.services.bootstrap import sign_in_link

    user = User.objects.filter(email__iexact=email).first() if email else None
    if email and user is None:
        raise click.BadParameter(f"No account has the address {email!r}.", param_hint="--email")
    click.echo(sign_in_link(user))
