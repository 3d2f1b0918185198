"""The only code that imports Apprise. It is a script, which `sending.py` runs for each notification.

It reads `{"url", "timeout"}`, with a `title` and a `body` unless the URL is only to be checked. It prints its verdict
in words of its own, since Apprise's may quote the URL.
"""

import json
import re
import signal
import sys

import apprise


def verdict(url: str, title: str = "", body: str = "") -> str:
    asset = apprise.AppriseAsset(app_id="Planward", app_desc="Planward", async_mode=False)
    if not (service := apprise.Apprise.instantiate(url, asset=asset)):
        return "Apprise cannot use this URL"
    if not body:
        return "ok"
    if service.overflow_mode == apprise.OverflowMode.UPSTREAM:  # or a long one would be refused for ever
        service.overflow_mode = apprise.OverflowMode.TRUNCATE
    service.optional = False  # or its failure would pass for a success
    # Given as text, it is escaped for a service that takes HTML or Markdown.
    result = apprise.Apprise(service).notify(body, title, apprise.NotifyType.WARNING, apprise.NotifyFormat.TEXT)
    if result:
        return "ok"
    said = " ".join(entry.message for entry in result.logs())
    if status := re.search(r"error=(\d{3})\b", said):
        return f"it answered {status[1]}"
    return "the connection or the sign-in failed" if "connection error" in said.lower() else "it refused the message"


if __name__ == "__main__":
    request = json.load(sys.stdin)
    signal.alarm(request.pop("timeout"))  # this holds even if the worker is killed
    print(f"\nverdict: {verdict(**request)}")
