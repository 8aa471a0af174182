"""The page's controls, and the server that only this machine can reach."""

from collections.abc import Iterator
from typing import Any

import gradio as gr
from markupsafe import Markup
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from manifold_steer.explore.view import asset, message_html, turn_html
from manifold_steer.explore.workbench import STOPS, Setting, Workbench
from manifold_steer.manifolds.task import spell
from manifold_steer.report.style import rounded

_LOOPBACK = "127.0.0.1"
_PERCENT_A_STOP = 100 // (STOPS - 1)
_HEADING = Markup(
    "<h1>Steering {}</h1><p>Turn the dial. The same prompt is steered along the concept's curved "
    "shape, and along the straight line that a steering vector would take.</p>"
)
_EXPECTED_ERRORS = (ValueError, OSError)

Updates = dict[Any, Any]


def launch(workbench: Workbench, *, port: int | None = None) -> gr.Blocks:
    """Start serving in the background, on `port` or else the first free one from 7860.

    Each way in which Gradio could reach out or be reached is turned off by an argument, since
    an environment variable could otherwise turn it on.
    """
    page = build(workbench)
    # Another site could point its own name at this machine, and so read the page.
    only_local_names = Middleware(TrustedHostMiddleware, allowed_hosts=[_LOOPBACK, "localhost"])
    page.launch(
        server_name=_LOOPBACK,
        server_port=port,
        share=False,
        ssr_mode=False,
        mcp_server=False,
        pwa=False,
        enable_monitoring=False,
        run_history=False,
        max_file_size=1,  # nothing is ever uploaded
        app_kwargs={"middleware": [only_local_names]},
        theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
        css=asset("style.css"),
        footer_links=[],
        inline=False,
        quiet=True,
        prevent_thread_lock=True,
    )
    return page


def build(workbench: Workbench) -> gr.Blocks:
    """All that a tab has chosen lives in its own controls, and is sent with each request."""
    first = workbench.first_setting(workbench.names[0])
    values = _value_choices(workbench, first.name)
    with gr.Blocks(title="manifold-steer", analytics_enabled=False, fill_width=True) as page:
        gr.HTML(str(_HEADING.format(workbench.adapter.name)), elem_id="heading")
        with gr.Row():
            concept = gr.Dropdown(workbench.names, value=first.name, label="Concept")
            prompt = gr.Textbox(first.prompt, label="Prompt", scale=3, max_lines=6)
            start = gr.Dropdown(values, value=first.start, label="From", min_width=120)
            end = gr.Dropdown(values, value=first.end, label="To", min_width=120)
        dial = gr.Slider(
            0, 100, value=50, step=_PERCENT_A_STOP, label="Dial, in percent of the way", buttons=[]
        )
        view = gr.HTML(elem_id="view")
        # The concept that the other controls are set for. The list shows the next while it fits.
        ready = gr.State(first.name)

        def turn(name: str | None, text: str, from_: int, to: int, percent: float | None) -> Any:
            if name is None or percent is None:
                return gr.skip()
            # A request may still carry the ends of the concept that was chosen before.
            if not {from_, to} <= set(range(len(workbench.manifold(name).values))):
                return gr.skip()
            stop = min(max(round(percent / _PERCENT_A_STOP), 0), STOPS - 1)
            try:
                return turn_html(workbench.turn(Setting(name, text, from_, to), stop))
            except _EXPECTED_ERRORS as error:
                return message_html(str(error))

        def choose(name: str) -> Iterator[Updates]:
            yield {ready: None, view: message_html(f"Fitting {name}. This can take minutes.")}
            try:
                setting = workbench.first_setting(name)
            except _EXPECTED_ERRORS as error:
                yield {view: message_html(str(error))}
                return
            choices = _value_choices(workbench, name)
            yield {
                ready: name,
                prompt: setting.prompt,
                start: gr.Dropdown(choices, value=setting.start),
                end: gr.Dropdown(choices, value=setting.end),
            }

        options: dict[str, Any] = {
            "api_visibility": "private",
            "concurrency_limit": None,
            "show_progress": "minimal",
            "show_progress_on": view,
            "trigger_mode": "always_last",
        }
        controls: list[Any] = [ready, prompt, start, end]
        concept.change(choose, concept, [*controls, view], **options)
        changes = [page.load, dial.change, *(control.change for control in controls)]
        gr.on(changes, turn, [*controls, dial], view, preprocess=False, **options)
    return page


def _value_choices(workbench: Workbench, name: str) -> list[tuple[str, int]]:
    values = workbench.manifold(name).values
    return [(spell(rounded(value)), index) for index, value in enumerate(values)]
