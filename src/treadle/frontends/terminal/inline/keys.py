"""What each key does, on top of the usual Emacs or vi editing."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from prompt_toolkit.filters import Condition, Filter, has_focus, vi_insert_mode, vi_mode, vi_navigation_mode
from prompt_toolkit.key_binding import KeyBindings, KeyPress, KeyPressEvent
from prompt_toolkit.keys import Keys

from treadle.frontends.terminal.inline.dialog import Dialog
from treadle.frontends.terminal.inline.keyboard import ESCAPE

if TYPE_CHECKING:
    from treadle.frontends.terminal.inline.actions import Actions
    from treadle.frontends.terminal.inline.screen import InlineScreen

_PAGE = 7


def bindings(screen: "InlineScreen", actions: "Actions") -> KeyBindings:
    """Where two bindings apply, the later wins."""
    keys = KeyBindings()
    composer = screen.composer
    menu = screen.suggestions
    asking = Condition(lambda: screen.dialog is not None)
    writing = ~asking & has_focus(composer.buffer)
    empty = writing & Condition(lambda: not composer.buffer.text)
    suggesting = writing & Condition(lambda: bool(menu.found))
    listing = Condition(lambda: screen.dialog is not None and not screen.dialog.has_field)

    def bind(key: str, when: Filter, action: Callable[[KeyPressEvent], object]) -> None:
        def handle(event: KeyPressEvent) -> None:
            try:
                action(event)
            except Exception as error:  # left to prompt_toolkit, it would cost the keys that follow
                screen.chat.view.report(error)

        keys.add(*key.split(), filter=when, eager=key != Keys.Any)(handle)

    def move(step: int) -> Callable[[KeyPressEvent], object]:
        return lambda _: screen.dialog.move(step) if screen.dialog else menu.move(step)

    def in_dialog(action: Callable[[Dialog, str], None]) -> Callable[[KeyPressEvent], object]:
        return lambda event: action(screen.dialog, event.data) if screen.dialog else None

    anywhere = asking | writing
    bind("c-o", anywhere, lambda _: actions.expand())
    bind("c-l", anywhere, lambda _: screen.clear())
    bind("c-z", anywhere, lambda _: screen.suspend())
    for key in ("c-q", "escape #", "s-tab"):  # the usual bindings of these would only surprise
        bind(key, anywhere & ~vi_mode, lambda _: None)

    bind("enter", writing, lambda _: actions.send())
    bind("tab", writing, lambda _: actions.queue())
    bind("c-j", writing, lambda _: composer.buffer.insert_text("\n"))
    bind("s-tab", writing, lambda _: actions.next_mode())
    bind("up", writing, lambda _: actions.up())
    bind("down", writing, lambda _: actions.down())
    bind("c-r", writing & (~vi_mode | vi_insert_mode), lambda _: actions.search_history())
    for key in ("/", "?"):
        bind(key, writing & vi_navigation_mode, lambda _: actions.search_history())
    for key in ("c-g", "c-x c-e"):
        bind(key, writing, lambda _: actions.open_editor())
    bind("c-v", writing, lambda _: actions.paste(""))
    bind(Keys.BracketedPaste, writing, lambda event: actions.paste(event.data))
    for key in ("c-c", Keys.SIGINT):
        bind(key, writing & Condition(lambda: not screen.is_editing), lambda _: actions.cancel())
    bind("c-d", empty, lambda _: actions.leave())
    bind(ESCAPE, writing, lambda _: actions.escape())
    bind(ESCAPE, writing & vi_mode & Condition(actions.escape_is_for_vi), _escape_to_vi)

    bind("enter", suggesting, lambda _: actions.pick_suggestion())
    bind("tab", suggesting, lambda _: menu.accept())
    bind(ESCAPE, suggesting, lambda _: menu.close())
    for key, step in (("up", -1), ("c-p", -1), ("down", 1), ("c-n", 1), ("pageup", -_PAGE), ("pagedown", _PAGE)):
        bind(key, suggesting | asking, move(step))

    at_the_top = Condition(lambda: screen.dialog is not None and screen.dialog.is_at_the_top)
    bind("up", at_the_top & Condition(lambda: screen.dialogs.covers_draft), lambda _: screen.dialogs.step_back())
    bind(Keys.Any, listing, in_dialog(Dialog.type))
    bind(Keys.BracketedPaste, asking, in_dialog(Dialog.paste))
    bind("enter", asking, in_dialog(lambda dialog, _: dialog.enter()))
    bind("c-j", asking, lambda _: None)
    for key in ("tab", "c-r"):
        bind(key, asking, move(1))
    for key in (ESCAPE, "c-c", Keys.SIGINT):
        bind(key, asking, in_dialog(lambda dialog, _: dialog.close(None)))
    return keys


def _escape_to_vi(event: KeyPressEvent) -> None:
    event.key_processor.feed(KeyPress(Keys.Escape), first=True)
