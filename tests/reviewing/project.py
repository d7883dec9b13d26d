"""The simulated project of these tests, and a client for the app that needs no browser."""

import http.client
import json
import re
from urllib.parse import urlencode, urlsplit

import pandas as pd

import curate
from tests.cohorts import load

RATERS = ("first_reader", "second_reader", "third_reader")
PATTERNS = {"masks": "{case}/rater-{rater}.nii.gz", "images": "{case}/image-{channel}.nii.gz"}


def run(project):
    return curate.run(project / "data", project / "out", **PATTERNS, method="vote", pictures=False, jobs=1)


def decisions(project):
    table = pd.read_csv(project / "out/decisions.csv", dtype=str, keep_default_na=False)
    return [" ".join(filter(None, row)) for row in table[["case", "structure", "decision", "rater", "note"]].to_numpy()]


def consensus(project, case):
    (path,) = (project / "out/masks" / case).glob("*.nii.gz")
    return load(path)


def drawn(project, case, rater):
    return load(project / "data" / case / f"rater-{rater}.nii.gz")


def ask(link, route="", values=None, headers=None, token=True, **query):
    """Return the status and the text of the app's answer. With values, the request is a POST."""
    address = urlsplit(link)
    connection = http.client.HTTPConnection(address.hostname, address.port, timeout=60)
    path = f"/{route}?{address.query if token else ''}&{urlencode(query)}"
    try:
        body = None if values is None else json.dumps(values)
        connection.request(
            "POST" if body else "GET", path, body, {"Content-Type": "application/json", **(headers or {})}
        )
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def decide(link, case, structure, action, **values):
    status, text = ask(link, "decide", {"action": action, **values}, name=case, of=structure)
    assert status == 200, text


def listed(link, **filters):
    """Return the state of each case that the app lists, in its order."""
    rows = re.findall(r'(?s)<th scope="row"><a [^>]*>(.*?)</a>.*?class="state (.*?)"', ask(link, **filters)[1])
    return dict(rows)
