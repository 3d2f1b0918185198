"""A page's forms, as a browser with no JavaScript would send them."""

import re
from html.parser import HTMLParser


class _Forms(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.forms, self._menu, self._box = [], None, None
        self.feed(re.sub(r"\r\n?", "\n", page))

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        name = given.get("name")
        if tag == "form":
            self.forms.append((given.get("action"), {}))
        elif tag == "input" and given.get("type") == "hidden":
            self.forms[-1][1][name] = given["value"]
        elif tag == "input" and (given.get("type") != "checkbox" or "checked" in given):
            self.forms[-1][1][name] = given.get("value", "").replace("\n", "")
        elif tag == "select":
            self._menu = name
        elif tag == "option" and ("selected" in given or self._menu not in self.forms[-1][1]):
            self.forms[-1][1][self._menu] = given["value"]
        elif tag == "textarea":
            self._box = name

    def handle_data(self, data):
        if self._box:
            self.forms[-1][1][self._box], self._box = data.removeprefix("\n"), None


def form_in(html, action=None):
    """The address and fields of the form for that action, or of the last form."""
    return [form for form in _Forms(html).forms if action in (None, form[1].get("action"))][-1]


def submit(client, page, action=None, changes=None, **more):
    path, fields = form_in(page.text, action)
    sent = {name: text.replace("\n", "\r\n") for name, text in (fields | (changes or {}) | more).items()}
    return client.post(path, data=sent, follow_redirects=True)
