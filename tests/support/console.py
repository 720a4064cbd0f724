"""An operator at the console: in Chromium, or with plain HTTP."""

import re

from cutlayer.service.registry.sign_ins import SignIns, link
from tests.support.service import HTTP


def sign_in(page, service):
    _, secret = SignIns(service.settings).create("ada", 3600)
    page.goto(link(service.url, secret))
    page.wait_for_selector("#health")
    return secret


class Operator:
    def __init__(self, url, secret):
        self.url, self.secret = url, secret

    @staticmethod
    def of(service):
        return Operator(service.url, SignIns(service.settings).create("ada", 3600)[1])

    def request(self, method, path, headers=None, **options):
        headers = {"Cookie": f"cutlayer_console={self.secret}", **(headers or {})}
        return HTTP.request(method, f"{self.url}/console{path}", headers=headers, **options)

    def status(self, path=""):
        return self.request("GET", path).status

    def text(self, path=""):
        return self.request("GET", path).data.decode()

    def post(self, path, headers=None, **fields):
        return self.request("POST", path, headers, fields=fields, encode_multipart=False)

    def form_token(self):
        return re.search(r'name="token" value="(\w+)"', self.text())[1]
