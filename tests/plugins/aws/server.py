"""AWS's wire protocols on loopback, in front of a stand-in. botocore's own service models drive both directions."""

import json
import re
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

import botocore.session


class AwsError(Exception):
    def __init__(self, code, message="", status=400):
        super().__init__(message)
        self.code, self.status = code, status


class HangUpError(Exception):
    """Closes the connection with no answer."""


class Server(ThreadingHTTPServer):
    """Passes each request to `handle("service:Action", request)`, with both sides as boto3 would show them."""

    request_queue_size = 64

    def __init__(self, handle):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.handle = handle
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.regions = {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        signed = re.search(r"/\d{8}/([^/]+)/([^/]+)/", self.headers.get("Authorization", ""))
        # Only the exchange of a web identity for credentials is not signed.
        region, service = signed.groups() if signed else ("", "sts")
        self.server.regions[service] = region
        try:
            status, answer, headers = 200, self._answer(service, body), {}
        except AwsError as error:
            status, answer, headers = error.status, _error(service, error), {"x-amzn-ErrorType": error.code}
        except HangUpError:
            return
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(answer.encode()))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.encode())

    def do_GET(self):
        self.do_POST()

    def log_message(self, *_):
        pass

    def _answer(self, service, body):
        if service == "eks":
            cluster, name = map(unquote, re.fullmatch("/clusters/(.+)/node-groups/(.+)", self.path).groups())
            request = {"clusterName": cluster, "nodegroupName": name}
            return json.dumps(self.server.handle("eks:DescribeNodegroup", request))
        if service in ("pricing", "sqs"):
            action = self.headers["X-Amz-Target"].partition(".")[2]
            return json.dumps(self.server.handle(f"{service}:{action}", json.loads(body)))
        form = dict(parse_qsl(body, keep_blank_values=True))
        action = form["Action"]
        operation = _model(service).operation_model(action)
        answer = self.server.handle(f"{service}:{action}", _from_form(operation.input_shape, "", form, service) or {})
        xml = _to_xml(operation.output_shape, answer) if operation.output_shape else ""
        xml = xml if service == "ec2" else f"<{action}Result>{xml}</{action}Result>"
        return f"<{action}Response>{xml}</{action}Response>"


@cache
def _model(service):
    return botocore.session.get_session().get_service_model(service)


def _error(service, error):
    if service in ("eks", "pricing", "sqs"):
        return json.dumps({"__type": error.code, "message": str(error)})
    xml = f"<Error><Code>{error.code}</Code><Message>{escape(str(error))}</Message></Error>"
    return (
        f"<Response><Errors>{xml}</Errors></Response>" if service == "ec2" else f"<ErrorResponse>{xml}</ErrorResponse>"
    )


def _from_form(shape, path, form, service):
    if not any(key.startswith(path) for key in form):
        return None
    if shape.type_name == "structure":
        names = {field: member.serialization.get("name", field) for field, member in shape.members.items()}
        fields = {
            field: _from_form(shape.members[field], f"{path}.{name[0].upper()}{name[1:]}".lstrip("."), form, service)
            for field, name in names.items()
        }
        return {field: value for field, value in fields.items() if value is not None} or None
    if shape.type_name == "list":
        stem, items = path if service == "ec2" else f"{path}.member", []
        while (item := _from_form(shape.member, f"{stem}.{len(items) + 1}", form, service)) is not None:
            items.append(item)
        return items or None
    parse = {"integer": int, "boolean": "true".__eq__}.get(shape.type_name, str)
    return parse(form[path]) if path in form else None


def _to_xml(shape, value):
    if shape.type_name == "structure":
        return "".join(_element(shape.members[field], field, item) for field, item in value.items() if item is not None)
    if shape.type_name == "list":
        return "".join(_element(shape.member, "member", item) for item in value)
    if shape.type_name == "timestamp":
        return value.isoformat()
    return str(value).lower() if shape.type_name == "boolean" else escape(str(value))


def _element(shape, default_tag, value):
    tag = shape.serialization.get("name", default_tag)
    return f"<{tag}>{_to_xml(shape, value)}</{tag}>"
