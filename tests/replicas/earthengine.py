"""Earth Engine's replies, made from pixels, to what the real client sends under its own test harness."""

import io
import json
from pathlib import Path

import ee
import httplib2
import numpy as np

NAMES = [f"A{band:02d}" for band in range(64)]
_CLIENT = Path(ee.__file__).parent / "tests"


class EarthEngine:
    """Stands in for the client's HTTP object. ``pixels(year, epsg, metres, x, y)`` gives values, NaN where masked."""

    def __init__(self, pixels, years):
        self.pixels, self.years, self.calls, self.refusals = pixels, years, [], []

    def request(self, uri, method="GET", body=None, **_):
        if self.refusals:
            return _reply({"error": {"message": "Too many requests"}}, self.refusals.pop())
        assert len(body) < 10_485_760
        request, call = json.loads(body), uri.partition("?")[0].rpartition(":")[2]
        self.calls.append(call)
        found = {}
        _collect(
            request["expression"]["values"][request["expression"]["result"]], request["expression"]["values"], found
        )
        assert found["ImageCollection.load"][0]["id"] == "GOOGLE/SATELLITE_EMBEDDING/V1/ANNUAL"
        if call == "compute":
            return _reply({"result": [int(np.datetime64(f"{year}-01-01", "ms").astype(int)) for year in self.years]})
        assert "UTM_ZONE" not in json.dumps(request)
        assert found["Projection.crs"]
        year, crs = int(found["DateRange"][0]["start"][:4]), found["Filter.equals"][0]["rightValue"]
        epsg = int(crs.removeprefix("EPSG:"))
        return (self._features if call == "computeFeatures" else self._window)(request, found, year, epsg)

    def route(self, request):
        """For a Server, which then signs the client in and describes the interface as well."""
        if request.path == "/token":
            return 200, json.dumps({"access_token": "token", "expires_in": 3600}).encode()
        if request.path.endswith("$discovery/rest"):
            return 200, (_CLIENT / "cloud_api_discovery_document.json").read_bytes()
        if request.path.endswith("/algorithms"):
            return 200, (_CLIENT / "algorithms.json").read_bytes()
        if request.method == "POST":
            reply, body = self.request(request.path, request.method, request.body)
            return reply.status, body
        return None

    def _features(self, request, found, year, epsg):
        """Masked points are dropped, and the rest come in reverse order and in pages."""
        [sampling] = found["Image.sampleRegions"]
        features = sampling["collection"]["features"]
        assert len(features) <= 5000
        assert sampling["projection"]["crs"] == f"EPSG:{epsg}"
        x, y = np.transpose([feature["geometry"]["coordinates"] for feature in features])
        values = self.pixels(year, epsg, sampling["projection"]["transform"][0], x, y)
        rows = [
            {
                "type": "Feature",
                "geometry": None,
                "properties": feature["metadata"] | dict(zip(NAMES, vector, strict=True)),
            }
            for feature, vector in zip(features, values.tolist(), strict=True)
            if np.isfinite(vector[0])
        ][::-1]
        start = int(request.get("pageToken", 0))
        more = {"nextPageToken": str(start + 100)} if start + 100 < len(rows) else {}
        return _reply(
            {"type": "FeatureCollection", **({"features": rows[start : start + 100]} if rows else {}), **more}
        )

    def _window(self, request, found, year, epsg):
        size, t = request["grid"]["dimensions"], request["grid"]["affineTransform"]
        assert request["grid"]["crsCode"] == f"EPSG:{epsg}"
        assert size["width"] * size["height"] * 64 * 5 <= 50_331_648
        rows, columns = np.mgrid[: size["height"], : size["width"]] + 0.5
        x, y = t["translateX"] + t["scaleX"] * columns, t["translateY"] + t["scaleY"] * rows
        values = self.pixels(year, epsg, t["scaleX"], x.ravel(), y.ravel())
        values = np.nan_to_num(values, nan=found["Image.unmask"][0]["value"]["value"]).astype("<f4")
        file = io.BytesIO()
        np.save(file, values.view([(name, "<f4") for name in NAMES]).reshape(x.shape))
        return httplib2.Response({"status": 200}), file.getvalue()


def _reply(content, status=200):
    return httplib2.Response({"status": status, "content-type": "application/json"}), json.dumps(content).encode()


def _collect(node, shared, found):
    """A serialised expression as plain values, with the arguments of each call listed in ``found`` by function."""
    [(kind, value)] = node.items()
    if kind == "valueReference":
        return _collect(shared[value], shared, found)
    if kind == "arrayValue":
        return [_collect(item, shared, found) for item in value["values"]]
    if kind == "functionDefinitionValue":
        return _collect(shared[value["body"]], shared, found)
    if kind in ("constantValue", "argumentReference"):
        return value
    members = {
        name: _collect(item, shared, found) for name, item in value.get("arguments", value.get("values", {})).items()
    }
    found.setdefault(value.get("functionName"), []).append(members)
    return members
