"""The real command, with two tabs of a real browser on it."""

import os
import re
import shutil
import subprocess
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import dials
import psutil
import pytest
import small
from browser import QUIET
from playwright.sync_api import expect, sync_playwright

import manifold_steer as ms

pytestmark = pytest.mark.slow

MARKUP = ["<b>bold</b>", "<img src=x>", "${1+1}", "{{value}}"]
PATIENCE = 180_000

# The server may reach no other machine. Any attempt is stopped here, and goes in its log.
COMMAND = """
import sys

def only_loopback(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in ("127.0.0.1", "localhost"):
        print("REACHED OUT to", host, file=sys.stderr, flush=True)
        raise OSError(host)

sys.addaudithook(only_loopback)
from manifold_steer.cli.commands import main
main()
"""


@pytest.fixture(scope="module")
def marked_up(tiny):
    groups = [[(f"<i>{word}</i> {value}", value) for value in MARKUP] for word in ("one", "two")]
    return ms.fit(tiny, ms.Concept.from_groups(groups, MARKUP, name="<u>tags</u>"), 1, position=-1)


@pytest.fixture(scope="module")
def levels(tiny):
    return ms.fit(tiny, dials.levels(), layer=1, fluency=3)


@pytest.fixture(scope="module")
def server(tiny, days, marked_up, levels, tmp_path_factory):
    folder = tmp_path_factory.mktemp("explore")
    tiny.model.save_pretrained(folder / "model")
    small.tokenizer().save_pretrained(folder / "model")
    for name, manifold in {"days": days, "tags": marked_up, "levels": levels}.items():
        manifold.save(folder / f"{name}.safetensors")
    arguments = ["explore", "./model", "days.safetensors", "--device", "cpu"]
    arguments += ["--manifold", "tags.safetensors", "--manifold", "levels.safetensors"]
    environment = {key: x for key, x in os.environ.items() if not key.startswith("GRADIO_")}
    with (folder / "log").open("w") as log:
        command = [sys.executable, "-c", COMMAND, *arguments]
        options = {"cwd": folder, "env": environment, "text": True}
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, **options) as process:
            try:
                address = re.search(r"http://\S+", process.stdout.readline())
                assert address, (folder / "log").read_text()
                yield address[0], process
            finally:
                process.terminate()
    assert not re.search("REACHED OUT|Traceback", (folder / "log").read_text())


@pytest.fixture
def tabs(server):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    address, faults = server[0], []

    def refuse(route):
        faults.append(route.request.url)
        route.abort()

    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        window = browser.new_context()
        window.set_default_timeout(PATIENCE)
        window.route(re.compile(rf"^(?!{re.escape(address)})"), refuse)
        window.on("weberror", lambda error: faults.append(error.error))
        pages = [window.new_page(), window.new_page()]
        for page in pages:
            page.on("websocket", lambda socket: faults.append(socket.url))
            page.goto(address)
        yield pages
        browser.close()
    assert not faults


def choose(tab, label, option):
    tab.get_by_label(label, exact=True).click()
    tab.get_by_role("option", name=option, exact=True).click()


def turn(tab, percent):
    tab.locator("input[type=range]").fill(str(percent))


def expect_shares(tab, path, probabilities):
    shares = [f"{share:.0%}" for share in probabilities.tolist()]
    expect(tab.locator(f".side.{path} .share")).to_have_text(shares)
    # A random model's shares all round to little, so the bars' finer widths are checked too.
    widths = tab.locator(f".side.{path} .track span").evaluate_all(
        "bars => bars.map(bar => parseFloat(bar.style.width))"
    )
    assert widths == pytest.approx((100 * probabilities).tolist(), abs=0.06)


def test_two_tabs_each_get_their_own_answers(tabs, tiny, days, levels):
    first, second = tabs
    expect(first.locator(".asked")).to_contain_text("towards")
    point = first.locator("circle.point.manifold")
    before = point.get_attribute("cx"), point.get_attribute("cy")

    choose(second, "Concept", "levels.safetensors")
    expect(second.locator(".sample")).to_have_count(6)
    first.get_by_label("Prompt").fill("Rain on")
    choose(first, "To", "Wednesday")
    second.get_by_label("Prompt").fill("<b>Snow</b> ${1+1}")
    turn(second, 100)
    turn(first, 50)

    expect(first.locator(".asked")).to_have_text("Tuesday")
    assert (point.get_attribute("cx"), point.get_attribute("cy")) != before
    turn(first, 60)
    expect(first.locator(".turn")).to_have_attribute("data-stop", "30")
    expect(second.locator(".asked")).to_have_text("3")
    for path in ("manifold", "linear"):
        run = ms.steer(tiny, days, "Rain on", "Monday", "Wednesday", path, waypoints=6)
        expect_shares(first, path, run.probs[0, 3])
        written = ms.generate(tiny, levels, "<b>Snow</b> ${1+1}", 3, 3, path, max_new_tokens=30)
        shown = second.locator(f".side.{path} .sample p").all_text_contents()
        expected = (written["prompt"] + written["text"]).tolist()
        assert [printable(text) for text in shown] == [printable(text) for text in expected]

    choose(first, "Concept", "tags.safetensors")
    expect(first.locator(".side.manifold .label")).to_have_text([*MARKUP, "anything else"])
    choose(first, "To", MARKUP[0])
    expect(first.locator(".asked")).to_have_text(MARKUP[0])
    first.get_by_label("Prompt").fill("<i>long</i> " * 300)
    expect(first.locator(".message")).to_contain_text("The prompt '<i>long</i>")
    for tab in tabs:
        assert tab.locator("#view").locator("b, i, u, img").count() == 0


def printable(text):
    """A random model also writes control characters, which HTML drops or changes."""
    return "".join(character for character in text if character.isprintable())


def test_it_listens_on_loopback_and_answers_only_to_local_names(server):
    address, process = server
    sockets = psutil.Process(process.pid).net_connections()
    assert {x.laddr.ip for x in sockets if x.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    for host, status in [("localhost", 200), ("another.invalid", 400)]:
        connection = HTTPConnection("127.0.0.1", urlsplit(address).port)
        connection.request("GET", "/config", headers={"Host": host})
        assert connection.getresponse().status == status
        connection.close()
