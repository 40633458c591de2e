"""Uses the dashboard in Chromium as a person would. The arguments are a sign-in link and a file whose making lets a job print."""

import re
import shutil
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

link, gate = sys.argv[1:]
origin = link.split("/sign-in")[0]
NAME = "<img src=x onerror=alert(1)>"
PAGES = ["/", "/windows", "/jobs", "/jobs/1", "/machines", "/links", "/pools", "/credits", "/history"]
expect.set_options(timeout=60_000)

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page()
    errors, requests = [], []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("dialog", lambda dialog: errors.append(dialog.message))
    page.on("request", lambda request: requests.append(request.url))

    page.goto(link)
    expect(page.get_by_role("heading", level=1)).to_have_text("Overview")
    assert page.evaluate("document.cookie") == ""

    # By keyboard alone, as far as the quote.
    page.get_by_role("link", name="Windows").press("Enter")
    page.get_by_label("CPUs per task").focus()
    for text, key in [("3", "Tab"), ("1", "Tab"), ("10m", "Tab"), ("2h", "Enter")]:
        page.keyboard.type(text)
        page.keyboard.press(key)
    expect(page.get_by_role("row", name="desk")).to_contain_text("firm")
    expect(page.get_by_text("local is too small")).to_be_visible()
    expect(page.get_by_text("your job")).to_be_visible()

    page.get_by_label("Command").fill(f"echo '{NAME}'\nuntil [ -e {gate} ]; do sleep 0.1; done\necho $((6 * 7)); sleep 500")
    page.get_by_label("Name").fill(NAME)
    page.get_by_role("button", name="Submit to desk").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Job 1: {NAME}")
    expect(page.get_by_role("log")).to_have_text(NAME)
    cancel = page.get_by_role("button", name="Cancel job")
    cancel.focus()
    Path(gate).touch()
    expect(page.get_by_role("log")).to_have_text(re.compile(r"\n42\n$"))
    expect(cancel).to_be_focused()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the whole log").click()
    assert Path(download.value.path()).read_text() == f"{NAME}\n42\n"
    cancel.click()
    expect(page.locator(".headline .badge")).to_contain_text("cancelled")

    page.set_viewport_size({"width": 360, "height": 700})
    for path in PAGES:
        assert page.goto(origin + path).ok, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, f"{path} is wider than a phone"
    expect(page.get_by_text("How good the forecasts have been")).to_be_visible()
    assert errors == [], errors
    assert [url for url in requests if not url.startswith(origin + "/")] == []

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_text("feira open")).to_be_visible()
    browser.close()
