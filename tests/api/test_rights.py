"""What a key's `can` allows."""

import re

RIGHTS = ("send", "read", "delete")
OPEN = ("/", "/health", "/healthz", "/readyz", "/ui")


def needed(method, path):
    if method == "post" or "/v1/" in path or "tokeniz" in path:
        return "send"
    return "delete" if method == "delete" else "read"


def test_every_route_needs_exactly_its_right(serve, upstream):
    keys = [{"key": f"{right}-key", "can": [right]} for right in RIGHTS]
    gateway = serve(
        upstream=upstream.url, api_keys=[*keys, {"key": "no-key", "can": []}, "all-key"]
    )
    paths = gateway.http.get("/openapi.json", headers={"api-key": "all-key"}).json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if path not in OPEN]
    routes += [("get", "/samples/x/audio/0"), ("post", "/run/a/v1/chat/completions")]
    assert {needed(*route) for route in routes} == set(RIGHTS)
    for method, path in routes:
        url, right = re.sub(r"\{.*?\}", "x", path), needed(method, path)
        for has in (*RIGHTS, "no", "all"):
            reply = gateway.http.request(method, url, headers={"api-key": f"{has}-key"})
            assert (reply.status_code == 403) == (has not in (right, "all")), (method, path, has)
            if reply.status_code == 403:
                assert f"lacks the right '{right}'" in reply.json()["error"]["message"]

    assert gateway.chat(headers={"api-key": "read-key"}).status_code == 403
    assert gateway.chat(headers={"api-key": "send-key", "x-earpiece-run": "r"}).status_code == 200
    assert gateway.http.delete("/runs/r", headers={"api-key": "send-key"}).status_code == 403
    assert (
        gateway.http.get("/stats?run=r", headers={"api-key": "read-key"}).json()["requests"][
            "total"
        ]
        == 1
    )
    assert {gateway.http.get(path).status_code for path in OPEN}.isdisjoint({401, 403})
