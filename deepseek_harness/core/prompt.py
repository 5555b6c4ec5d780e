"""The system prompt, made of the sections that plugins contribute."""

from ..kernel import Context, Effect, Registry, Service


class Prompt:
    """Sections are fixed text. Send what changes as a message, so that caches stay warm."""

    def __init__(self) -> None:
        self._sections = Registry[str, tuple[int, str]]("the prompt section")

    def section(self, ctx: Context, name: str, text: str, *, order: int = 0) -> Effect:
        return self._sections.add(ctx, name, (order, text))

    def sections(self, ctx: Context) -> dict[str, tuple[str, str]]:
        """By name: the plugin, and its text."""
        return {name: (e.owner, e.value[1]) for name, e in self._sections.visible(ctx).items()}

    def render(self, ctx: Context) -> str:
        """The sections that `ctx` sees, by order and then by name, never by time of loading."""
        entries = self._sections.visible(ctx)
        names = sorted(entries, key=lambda name: (entries[name].value[0], name))
        return "\n\n".join(filter(None, (entries[name].value[1].strip() for name in names)))


PROMPT = Service[Prompt]("prompt")
