"""`loopwright ui`."""

from typing import Annotated

from typer import Option

from loopwright.cli.flags import Commands, JsonFlag
from loopwright.cli.output import emit, is_interactive, note, out


def ui(
    port: Annotated[
        int, Option(min=0, max=65535, metavar="N", help="The port to listen on; 0 takes a free one.")
    ] = 0,
    no_open: Annotated[bool, Option("--no-open", help="Only print the link.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Open a local page on which you review results, answer questions and start work.

    If no browser opens, as can happen with one in a snap or a Flatpak, paste the link that this prints.

    Example: `loopwright ui`
    """
    import contextlib

    from loopwright.adapters.host.listening import listen, server_for, url_of
    from loopwright.client.home import Home
    from loopwright.features.ui.gateway.access import Access
    from loopwright.features.ui.gateway.app import make_app
    from loopwright.features.ui.gateway.opening import opened_in_a_browser

    access = Access()
    server = server_for(make_app(Home(progress=note), access))
    with listen("127.0.0.1", port) as listener, contextlib.suppress(KeyboardInterrupt):
        link = access.link(url_of(listener))
        emit({"url": link}) if as_json else out(link)
        note("Whoever has this link can act as you. Ctrl-C closes the page; runs go on.")
        opens = is_interactive() and not (no_open or as_json)
        with opened_in_a_browser(link) if opens else contextlib.nullcontext():
            server.run([listener])


COMMANDS: Commands = {"Start here": [ui]}
