import shutil
import socket
import threading
from contextlib import ExitStack

import pytest

from few_shot.predict import Classifier
from tests.serve.samples import CLASSES, MODEL, SHOTS, TOKEN, drawing


@pytest.fixture(autouse=True)
def extra(monkeypatch):
    monkeypatch.delenv("FEW_SHOT_TOKEN", raising=False)
    for module in ("fastapi", "uvicorn", "python_multipart", "httpx"):
        pytest.importorskip(module, reason='needs the extras "serve" and "test"')


@pytest.fixture(scope="session")
def support(tmp_path_factory):
    folder = tmp_path_factory.mktemp("support")
    for label, character in CLASSES.items():
        (folder / label).mkdir()
        for hand in range(SHOTS):
            (folder / label / f"{hand}.png").write_bytes(drawing(character, hand))
    return folder


@pytest.fixture(scope="session")
def fitted(support):
    return Classifier(MODEL).fit(support)


@pytest.fixture
def empty(fitted):
    return Classifier(fitted.model).add([], [])


@pytest.fixture
def serve(fitted):
    """Starts a server on a free loopback port, in a thread. Returns its client."""
    import httpx
    import uvicorn

    from few_shot.serve.app import make_app
    from few_shot.serve.guards import Access
    from few_shot.serve.image_warnings import image_warnings
    from few_shot.serve.service import Service
    from few_shot.serve.throttle import TimedProtocol

    def start(classifier=fitted, save=None, pile=None, **access):
        classifier = classifier.copy()
        if save:
            classifier.save(save)
        service = Service(classifier, save, stack.enter_context(image_warnings()))
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        app = make_app(service, Access(TOKEN, **access), pile=pile)
        quiet = {"log_config": None, "timeout_graceful_shutdown": 1}
        server = uvicorn.Server(uvicorn.Config(app, http=TimedProtocol, **quiet))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        client = stack.enter_context(httpx.Client(base_url=url, timeout=120, trust_env=False))
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        client.get("/health").raise_for_status()
        return client

    with ExitStack() as stack:
        yield start


@pytest.fixture
def client(serve):
    return serve()


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on the PATH")
    playwright = pytest.importorskip("playwright.sync_api", reason='needs the extra "test"')
    playwright.expect.set_options(timeout=30_000)
    camera = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=camera)


@pytest.fixture
def visit(browser):
    """Any script error, failed policy or request to another site fails the test."""
    faults = []

    def open_page(client, token=TOKEN, **options):
        url = str(client.base_url)
        page = browser.new_page(reduced_motion="reduce", **{"locale": "en-GB", **options})
        page.on("pageerror", faults.append)
        page.on(
            "console",
            lambda x: x.type == "error" and "Failed to load" not in x.text and faults.append(x),
        )
        page.on("request", lambda x: url in x.url or faults.append(x.url))
        page.goto(f"{url}/?token={token}")
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert not faults
