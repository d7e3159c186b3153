"""Raw-socket HTTP helpers, since client libraries normalize the input under test."""

import http.client
import json
import socket

import requests


def build_request_head(method_and_target, *headers):
    return "\r\n".join([f"{method_and_target} HTTP/1.1", "Host: a", *headers, "", ""])


def open_socket(gateway, text):
    gateway.reload_config()
    client = socket.create_connection(("127.0.0.1", gateway.port), timeout=30)
    client.sendall(text.encode())
    return client


def read_response(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    return response


def send_raw_request(gateway, text):
    with open_socket(gateway, text) as client:
        return read_response(client)


def get_error_code(response):
    body = response.content if isinstance(response, requests.Response) else response.read()
    return json.loads(body)["error"]["code"]


def start_run(gateway, sandbox, token, query="", size=0):
    """Send a run request and return its socket, for `read_response` or `read_status`."""
    body = json.dumps({"workflowId": sandbox.workflows[0].id}).ljust(size)
    return open_socket(
        gateway,
        f"POST /v1/api/run{query} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token.secret}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}",
    )


def read_status(client):
    with client:
        return read_response(client).status
