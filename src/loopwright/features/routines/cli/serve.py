"""`loopwright serve`."""

from typing import Annotated

from typer import Option

from loopwright.cli.flags import JsonFlag
from loopwright.cli.output import emit, note, out


def serve(
    port: Annotated[
        int, Option(min=0, max=65535, metavar="N", help="The port to listen on; 0 takes a free one.")
    ] = 8787,
    host: Annotated[str, Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    as_json: JsonFlag = False,
) -> None:
    """Fire routines by HTTP calls and GitHub's webhooks. Ctrl-C stops it; runs go on.

    Example: `loopwright serve --port 8787`
    """
    import contextlib
    import ipaddress

    from loopwright.adapters.host.listening import listen, url_of
    from loopwright.adapters.stack.cluster import stack_for
    from loopwright.features.publishing.io.remote import has_github_token
    from loopwright.features.routines.gateway.app import run_gateway
    from loopwright.settings import load_settings

    settings = load_settings()
    with listen(host or "127.0.0.1", port) as listener:  # An empty host would mean every address.
        stack_for(settings).up(note)
        if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
            note("Other machines can reach this, and it speaks plain HTTP. Put TLS in front of it.", "yellow")
        if not settings.webhook_secret:
            note("/github refuses everything until LOOPWRIGHT_WEBHOOK_SECRET is set.")
        elif not has_github_token():
            note(
                "With no GITHUB_TOKEN, issues and comments count from members who can only read, "
                "and not from private members.",
                "yellow",
            )
        url = url_of(listener)
        if as_json:
            emit({"url": url})
        else:
            out(f"Listening on {url}\nThe API is described at {url}/docs")
        with contextlib.suppress(KeyboardInterrupt):
            run_gateway(settings, listener)
