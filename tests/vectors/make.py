"""Writes the vectors beside this file. What each case expects is stated here, and not taken from a client.

python -m tests.vectors.make
"""

import base64
import hashlib
import hmac
import io
import json
import struct
import zipfile
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from onnx import TensorProto, helper

from tests.vectors import make_inputs, make_sounds
from tests.vectors.make_inputs import b64

ARRAY = {"kind": "array", "shape": [3], "dtype": "float32"}
SOUND = {"kind": "audio", "rate": 1000, "length": 3, "steady": True}
CODES = {"dim": 3, "dtype": "uint8", "levels": 4}
FLOATS = {"dim": 3, "dtype": "float32", "levels": None}
PACKED = CODES | {"packed": True}
BITS = {"dim": 10, "dtype": "uint8", "levels": 2, "shape": [2, 5], "packed": True}


def features():
    return [
        {"name": "halves round up", "features": CODES, "values": [0.5, 1.5, 2.49], "body": "010202"},
        {"name": "codes are clipped", "features": CODES, "values": [-7, 3.5, 1e30], "body": "000303"},
        {"name": "the sum is a float32", "features": CODES, "values": [0.4999999701976776, 0, 0], "body": "010000"},
        {"name": "256 levels", "features": CODES | {"levels": 256}, "values": [254.5, 256, 128], "body": "ffff80"},
        {"name": "floats", "features": FLOATS, "values": [1, -2.5, 0.1], "body": "0000803f000020c0cdcccc3d"},
        {"name": "packed from the lowest bit", "features": PACKED, "values": [1, 2, 3], "body": "39"},
        {"name": "packed codes are clipped", "features": PACKED | {"levels": 3}, "values": [9, -1, 9], "body": "22"},
        {"name": "a code spans two bytes", "features": PACKED | {"levels": 8}, "values": [1, 2, 7], "body": "d101"},
        {"name": "one bit a code", "features": BITS, "values": [1, 0, 0, 0, 0, 0, 1, 1, 0, 1], "body": "c102"},
        {"name": "seven bits a code", "features": PACKED | {"levels": 65}, "values": [64, 1, 3], "body": "c0c000"},
    ]


def bundle(
    wire=CODES, values=(2, 4, 6), version=1, omit="", compression=zipfile.ZIP_STORED, scored=(), short=False, spec=ARRAY
):
    """An extractor that doubles three numbers. With `scored` heads, its scores are those numbers themselves.

    A `short` self-test has the input [[1, 2, 1], [2, 1, 2]], and compares every third value: 2 and 4.
    """
    x, *outputs = (helper.make_tensor_value_info(n, TensorProto.FLOAT, ["rows", 3]) for n in ("x", "values", "scores"))
    nodes = [helper.make_node("Add", ["x", "x"], ["values"]), helper.make_node("Identity", ["x"], ["scores"])]
    count = 2 if scored else 1
    graph = helper.make_graph(nodes[:count], "double", [x], outputs[:count])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)])
    manifest = {
        "format": version,
        "features": wire,
        "input": spec,
        "self_test": {"inputs": [{"name": "x", "dtype": "float32", "shape": [1, 3]}], "tolerance": 0.05},
        "a_later_field": "is ignored",
        **({"scores": scored} if scored else {}),
    }
    if short:
        x = {"name": "x", "dtype": "float32", "shape": [2, 3], "period": 2}
        manifest["self_test"] |= {"inputs": [x], "stride": 3}
    files = {
        "manifest.json": json.dumps(manifest),
        "extractor.onnx": model.SerializeToString(),
        "test/x.bin": struct.pack("<2f", 1, 2) if short else struct.pack("<3f", 1, 2, 3),
        "test/values.bin": np.array(values, "<f4").tobytes(),
    }
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in (name for name in files if name != omit):
            archive.writestr(zipfile.ZipInfo(name), files[name], compression)
    return buffer.getvalue()


def bundles():
    samples = [[0, 0.3, 0.75], [-1, 1, 50]]
    floats = (np.array(samples, "<f4") * 2).tobytes().hex()
    good = {"codes": (bundle(), "000102000203"), "floats": (bundle(FLOATS), floats)}
    good["within the tolerance"] = (bundle(values=(2, 4, 6.04)), "000102000203")
    good["each packed row starts a byte"] = (bundle(PACKED, version=2), "2438")
    good["a shortened self-test"] = (bundle(values=(2, 4), version=2, short=True), "000102000203")
    good["sound"] = (bundle(PACKED, version=2, spec=SOUND), "09")
    # One frame of sound, whose first three samples are the clip.
    own_samples = {"sound": [{"samples": [0.25, 0.75, -1] + [0] * 17, "rate": 1000}]}
    bad = {
        "an unknown kind of input": bundle(version=2, spec={"kind": "smell"}),
        "sound with no rate": bundle(version=2, spec={"kind": "audio", "length": 3}),
        "fails its shortened self-test": bundle(values=(2, 2), version=2, short=True),
        "packed floats": bundle(FLOATS | {"packed": True}, version=2),
        "fails its self-test": bundle(values=(2, 4, 6.06)),
        "expects NaN": bundle(values=(np.nan, 4, 6)),
        "returns more values than it states": bundle(CODES | {"dim": 2}, values=(2, 4)),
        "returns more scores than it states": bundle(scored=[{"head_id": "1", "labels": ["a", "b"]}]),
        "a short test file": bundle(values=(2, 4)),
        "codes without levels": bundle(CODES | {"levels": None}),
        "a later format": bundle(version=3),
        "no graph": bundle(omit="extractor.onnx"),
        "compressed": bundle(compression=zipfile.ZIP_DEFLATED),
        "cut short": bundle()[:-40],
    }
    return [
        {"name": name, "bundle": b64(data), "id": hashlib.sha256(data).hexdigest(), "body": body}
        | {"samples": own_samples.get(name, samples)}
        for name, (data, body) in good.items()
    ] + [{"name": name, "bundle": b64(data), "error": "FormatError"} for name, data in bad.items()]


def scores():
    heads = [{"head_id": "1", "labels": ["only"]}, {"head_id": "2", "labels": ["a", "b"]}]

    def result(*top):
        return {"label": top[0][0], "score": top[0][1], "top": [{"label": a, "score": b} for a, b in top]}

    def case(name, served, expected, head_id="2"):
        given = {"bundle": b64(bundle(scored=heads)), "sample": [1, 0.75, 0.25], "head_id": head_id}
        return {"name": name, **given, "served": served, "expected": expected}

    first, second = result(("a", 0.9), ("b", 0.1)), result(("b", 0.9), ("a", 0.1))
    return [
        case("the head's own columns", first, result(("a", 0.75), ("b", 0.25))),
        case("as many labels as were served", result(("a", 0.9)), result(("a", 0.75))),
        case("the served label stays first", second, result(("b", 0.25), ("a", 0.25))),
        case("another head", first, first, head_id="3"),
        case("no head id", first, first, head_id=None),
        case("an unknown label", result(("c", 0.9)), result(("c", 0.9))),
    ]


def results():
    top = [{"label": "wind", "score": 0.75}, {"label": "ice", "score": 0.25}]
    a_class, no_label = {"label": "wind", "score": 0.75, "top": top}, {"label": None, "score": 0, "top": []}
    numbers = {"values": [[0.5, -1], [2e-9, 3]]}
    as_served = {
        "a class": a_class,
        "tags": a_class | {"tags": top[:1]},
        "no tag": {"label": None, "score": 0.25, "top": top[1:], "tags": []},
        "no match": no_label | {"match": False},
    }
    several = {"heads": {"sky": a_class, "prototype": numbers}}
    return [{"name": name, "served": result, "expected": result} for name, result in as_served.items()] + [
        {"name": "a later field is ignored", "served": a_class | {"later": 1}, "expected": a_class},
        {"name": "numbers", "served": numbers, "expected": no_label | numbers},
        {
            "name": "several heads",
            "served": several,
            "expected": no_label | {"heads": {"sky": a_class, "prototype": no_label | numbers}},
        },
    ]


def statements():
    ours, theirs = (Ed25519PrivateKey.from_private_bytes(bytes([seed]) * 32) for seed in (1, 2))
    fields = {"format": 1, "model": "m", "sequence": 7, "extractor": hashlib.sha256(bundle()).hexdigest()}
    fields |= {"bits": 6.0, "verdict": "pass", "release": "0" * 64}
    absent = {"limit": None, "private": []}

    def case(name, error=None, signers=(ours,), pinned=(ours,), sent=lambda data: data, **changes):
        data = json.dumps(fields | changes).encode()
        keys = [base64.urlsafe_b64encode(key.public_key().public_bytes_raw()).decode() for key in pinned]
        return {
            "name": name,
            "model": "m",
            "publishers": ["clp_" + key.rstrip("=") for key in keys],
            "statement": b64(sent(data)),
            "signatures": [b64(key.sign(data)) if key else b64(b"short") for key in signers],
            **(
                {"error": error}
                if error
                else {"expected": fields | {key: changes.get(key, absent[key]) for key in absent}}
            ),
        }

    return [
        case("signed"),
        case("with the audit's limit and labels", limit=2.5, private=["person", "age"]),
        case("one signature of several holds", signers=(None, theirs, ours)),
        case("one key of several signed", pinned=(theirs, ours)),
        case("a later field is ignored", later=True),
        case("another publisher", "TrustError", signers=(theirs,)),
        case("no signature", "TrustError", signers=()),
        case("only the first eight signatures count", "TrustError", signers=(None,) * 8 + (ours,)),
        case("a changed sequence", "TrustError", sent=lambda data: data.replace(b": 7,", b": 8,")),
        case("the same JSON in other bytes", "TrustError", sent=lambda data: data.replace(b" ", b"")),
        case("another model", "TrustError", model="other"),
        case("a later format", "FormatError", format=2),
        case("an id that is a path", "FormatError", extractor="../" + "0" * 61),
    ]


def webhooks():
    key, body, sent = bytes(range(32)), '{"type":"job.succeeded","data":{"label":"café ☕"}}', 1_800_000_000
    good = "v1," + b64(hmac.digest(key, f"msg_1.{sent}.{body}".encode(), "sha256"))

    def case(name, error=None, signature=good, **changes):
        headers = {"Webhook-Id": "msg_1", "Webhook-Timestamp": str(sent), "Webhook-Signature": signature}
        fields = {"name": name, "secret": "whsec_" + b64(key), "now": sent, "headers": headers, "body": body}
        return fields | changes | ({"error": error} if error else {})

    return [
        case("signed"),
        case("one signature of several holds", signature=f"v1,AAAA {good}"),
        case("five minutes old", now=sent + 300),
        case("older", "TrustError", now=sent + 301),
        case("from the future", "TrustError", now=sent - 301),
        case("the same JSON in other bytes", "TrustError", body=json.dumps(json.loads(body))),
        case("a part of the signature", "TrustError", signature=good[:-4]),
        case("another secret", "TrustError", secret="whsec_" + b64(key[::-1])),
        case("an empty secret", "InputError", secret="whsec_"),
        case("no headers", "TrustError", headers={}),
    ]


if __name__ == "__main__":
    folder = Path(__file__).parent
    (folder / "tokenizer.json").write_text(make_inputs.tokenizer().to_str() + "\n")
    for make in (
        features,
        bundles,
        scores,
        results,
        statements,
        webhooks,
        make_inputs.inputs,
        make_inputs.images,
        make_sounds.sounds,
    ):
        lines = ",\n".join(json.dumps(case, allow_nan=False) for case in make())
        (folder / f"{make.__name__}.json").write_text(f"[\n{lines}\n]\n")
