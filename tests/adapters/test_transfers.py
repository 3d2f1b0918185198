"""Files through the HTTP, OpenAPI, mail and files adapters."""

import base64
import email.policy
import gzip
import io
import json
import random
import socketserver
import time
import zlib
from dataclasses import replace

import pytest

import planward
from planward.blobs.files import Files
from planward.blobs.stores import Folder as BlobFolder
from planward.contracts.limits import DEFAULT_LIMITS
from planward_adapters.files import Folder
from planward_adapters.http import Service
from planward_adapters.http.replies import HttpError
from planward_adapters.smtp import Mailer
from support import scripted
from support.scripted import cut_short, drop, reply, trickle
from support.severing import serving

server = scripted.server

DATA = b"%PDF\r\n.\r\n--\0" + random.Random(1).randbytes(1_200_000)
PDF = {"Content_Type": "application/pdf"}
FILE, BINARY, TEXT = {"type": "file"}, {"type": "string", "format": "binary"}, {"type": "string"}
DOWNLOAD = {"request": "GET /a/{id}", "download": True}
FORM = {
    "request": "POST /a",
    "encoding": "multipart",
    "input": {"properties": {"f": FILE}, "additionalProperties": True},
}
RAW = {"request": "PUT /a", "encoding": "raw", "body": "${args.f}", "input": {"properties": {"f": FILE}}}


@pytest.fixture
def ctx(tmp_path):
    files = Files(BlobFolder(tmp_path / "blobs"), limits=DEFAULT_LIMITS.model_copy(update={"blob_size": 2_000_000}))
    return planward.ToolContext(plan_id="p", step_id="s", attempt=1, idempotency_key="k", _files=files)


@pytest.fixture
def pdf(ctx):
    return ctx.save(DATA, 'März "1".pdf').model_dump()


@pytest.fixture
def absent(pdf):
    return pdf | {"digest": f"sha256:{'1' * 64}"}


@pytest.fixture
def http(server, ctx, monkeypatch):
    monkeypatch.setattr("ssl.SSLContext.load_verify_locations", lambda *_, **__: None)  # slow, and nothing here is TLS

    def http(endpoint, *replies, args=None, timeout=30, **settings):
        [tool] = Service(base_url=server.url, tools={"t": endpoint} if endpoint else {}, **settings).tools("s")
        args = {"id": "r é.pdf"} if args is None else args
        assert not list(tool.input.violations(args))
        server.script += replies
        return tool.call(args, replace(ctx, effect=tool.policy.effect, deadline=time.monotonic() + timeout))

    return http


@pytest.fixture
def document(tmp_path):
    def document(operation, version="3.0.3", method="post", **rest):
        paths = {"/a": {method: {"operationId": "t", **operation}}}
        (tmp_path / "api.json").write_text(json.dumps({"openapi": version, "paths": paths, **rest}))
        return {"file": tmp_path / "api.json"}

    return document


def read(ctx, file):
    with ctx.open(file) as stream:
        return stream.read()


def parts(seen):
    message = email.message_from_bytes(f"Content-Type: {seen.headers['Content-Type']}\r\n\r\n".encode() + seen.body)
    whole = email.message_from_bytes(message.as_bytes(), policy=email.policy.HTTP)
    bodies = [piece.partition(b"\r\n\r\n")[2][:-2] for piece in seen.body.split(f"--{whole.get_boundary()}".encode())]
    return [
        (part.get_param("name", header="Content-Disposition"), part.get_filename(), part["Content-Type"], body)
        for part, body in zip(whole.iter_parts(), bodies[1:-1], strict=True)
    ]


def break_reading(monkeypatch):
    monkeypatch.setattr(Files, "open", lambda *_: io.BytesIO(DATA[:600_000]))


@pytest.mark.parametrize(
    ("disposition", "name"),
    [
        ("inline", "r é.pdf"),
        ('attachment; filename="a;b.pdf"', "a;b.pdf"),
        ("attachment; filename*=UTF-8''%E2%82%AC.pdf; filename=EUR.pdf", "€.pdf"),
        ('attachment; filename="../../.profile"', "profile"),
        ("attachment; filename*=UTF-8''C%3A%5Ca%0D%0A%E2%80%AEb.exe", "ab.exe"),
        ('attachment; filename=".."', "r é.pdf"),
        (f"attachment; filename={'x' * 300}.pdf", f"{'x' * 251}.pdf"),
    ],
)
def test_a_download_has_a_safe_name(http, disposition, name):
    assert http(DOWNLOAD, reply(body=b"x", Content_Disposition=disposition, **PDF))["name"] == name


def test_a_download_is_redirected_and_decompressed(http, server, ctx):
    file = http(
        DOWNLOAD, reply(302, Location="/b.pdf"), reply(body=gzip.compress(DATA), Content_Encoding="gzip", **PDF)
    )
    assert (file["name"], file["type"], read(ctx, file)) == ("b.pdf", "application/pdf", DATA)
    assert (server.seen[0].headers["Accept"], server.seen[0].headers["Accept-Encoding"]) == ("*/*", "gzip")
    with pytest.raises(HttpError, match="answered 302"):
        http(DOWNLOAD, reply(302, Location=f"http://localhost:{server.server_port}/c"))
    assert len(server.seen) == 3


def raw_reply(data):
    return lambda handler: (handler.wfile.write(b"HTTP/1.1 200 OK\r\n" + data), drop(handler))


@pytest.mark.parametrize(
    "answer",
    [
        cut_short,
        raw_reply(b"\r\nsome"),
        raw_reply(b"Transfer-Encoding: chunked\r\n\r\n4\r\nsome\r\n"),
        reply(body=gzip.compress(b"some")[:-5], Content_Encoding="gzip"),
        reply(body=zlib.compress(DATA)[:600_000], Content_Encoding="deflate"),
        reply(Content_Encoding="compress"),
        reply(206),
        reply(204, b""),
    ],
)
def test_a_body_that_may_not_be_whole_is_no_file(http, tmp_path, answer):
    with pytest.raises(HttpError):
        http(DOWNLOAD, answer)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_download_ends_at_its_deadline(http):
    with pytest.raises(TimeoutError):
        http(DOWNLOAD, trickle, timeout=0.2)


def test_a_file_over_the_limit_does_not_say_that_its_write_did_nothing(http):
    huge = reply(body=gzip.compress(bytes(2_000_001)), Content_Encoding="gzip")
    with pytest.raises(planward.Rejected, match="blob_size"):
        http(DOWNLOAD, huge)
    with pytest.raises(HttpError, match=r"answered 200.*blob_size"):
        http(DOWNLOAD | {"request": "POST /a/{id}"}, huge)


def test_errors_of_a_download_are_judged_as_any_others(http, ctx):
    ruled = DOWNLOAD | {"errors": [{"when": "${status} == 200 && has(${body}.error)", "kind": "rejected"}]}
    with pytest.raises(planward.NotFound, match="gone"):
        http(ruled, reply(404, {"why": "gone"}))
    with pytest.raises(planward.Rejected, match="locked"):
        http(ruled, reply(200, {"error": "locked"}))
    with pytest.raises(planward.Unavailable):
        http(ruled, reply(202, Retry_After=3))
    for body, headers in ((b'{"a":  1}', {}), (DATA, PDF), (b"", PDF)):
        assert read(ctx, http(ruled, reply(body=body, **headers))) == body


def test_a_form_has_its_fields_and_then_its_files_and_is_the_same_each_time(http, server, ctx, pdf):
    empty = ctx.save(b"", "e.txt").model_dump()
    args = {"f": pdf, "n": 3.0, 'a"\r\n': "é\n", "more": [empty, pdf], "meta": {"a": 1}}
    http(FORM, args=args)
    http(FORM, args=args)
    assert server.seen[0].body == server.seen[1].body
    assert parts(server.seen[0]) == [
        ("n", None, None, b"3"),
        ("a%22%0D%0A", None, None, "é\n".encode()),
        ("meta", None, "application/json", b'{"a": 1}'),
        ("f", "März %221%22.pdf", "application/pdf", DATA),
        ("more", "e.txt", "text/plain", b""),
        ("more", "März %221%22.pdf", "application/pdf", DATA),
    ]


def test_an_upload_is_sent_whole_again_after_a_401(http, server, pdf):
    auth = {"oauth2": {"token_url": f"{server.url}/token", "client_id": "c", "client_secret": "secret"}}
    token = reply(body={"access_token": "token"})
    http(RAW, token, reply(401), token, args={"f": pdf}, auth=auth)
    assert [(seen.headers["Content-Type"], seen.body) for seen in server.seen[1::2]] == [("application/pdf", DATA)] * 2


def test_a_file_that_cannot_be_opened_is_not_sent_and_one_that_breaks_is_in_doubt(
    http, server, pdf, absent, monkeypatch
):
    with pytest.raises(planward.Rejected, match="no file"):
        http(FORM, args={"f": pdf, "g": absent})
    assert server.seen == []
    break_reading(monkeypatch)
    with pytest.raises(HttpError, match="broken off"):
        http(RAW, args={"f": pdf})


@pytest.mark.parametrize(
    ("endpoint", "complaint"),
    [
        (RAW | {"body": None}, "names the file"),
        (FORM | {"request": "GET /a"}, "uploads nothing"),
        (DOWNLOAD | {"paginate": {}}, "no file to `download`"),
    ],
)
def test_settings_that_make_no_sense_are_refused(endpoint, complaint):
    with pytest.raises(ValueError, match=complaint):
        Service(base_url="http://127.0.0.1:1", tools={"t": endpoint})


def takes(media_type, **media):
    return {"requestBody": {"content": {media_type: media}}}


@pytest.mark.parametrize(
    ("version", "field"),
    [
        ("3.0.3", BINARY),
        ("3.0.3", {"$ref": "#/x-binary"}),
        ("3.1.0", {"contentMediaType": "application/pdf"}),
        ("3.1.0", {"anyOf": [BINARY, {"type": "null"}]}),
    ],
)
def test_an_imported_form_follows_its_encoding(http, server, document, pdf, version, field):
    fields = {"file": field, "scans": {"type": "array", "items": field}, "link": {}, "attributes": {}}
    encoding = {"link": {"style": "deepObject"}, "scans": {"contentType": "image/png, image/*"}}
    operation = takes("multipart/form-data", schema={"allOf": [{"properties": fields}]}, encoding=encoding)
    body = {"file": pdf, "scans": [pdf], "link": {"create": True}, "attributes": {"a": 1}}
    http(None, args={"body": body}, openapi=document(operation, version, **{"x-binary": BINARY}))
    assert [(name, kind, data) for name, _, kind, data in parts(server.seen[0])] == [
        ("link[create]", None, b"true"),
        ("attributes", "application/json", b'{"a": 1}'),
        ("file", "application/pdf", DATA),
        ("scans", "image/png", DATA),
    ]


def test_a_swagger_form_takes_a_file_and_not_text(http, server, document, pdf):
    fields = [{"name": "f", "in": "formData", "required": True, **FILE}, {"name": "note", "in": "formData", **TEXT}]
    openapi = document({"parameters": fields}, "2.0")
    http(None, args={"body": {"f": pdf, "note": "x"}}, openapi=openapi)
    assert [(part[0], part[3]) for part in parts(server.seen[0])] == [("note", b"x"), ("f", DATA)]
    [tool] = Service(base_url=server.url, openapi=openapi).tools("s")
    assert all(list(tool.input.violations({"body": body})) for body in ({"f": "text"}, {}, {"f": pdf, "nte": "x"}))


@pytest.mark.parametrize(
    ("operation", "sent_as", "encode"),
    [
        (takes("application/octet-stream", schema=BINARY), "application/octet-stream", bytes),
        (takes("application/*"), "application/pdf", bytes),
        (takes("image/jpeg", schema=TEXT | {"format": "byte"}), "image/jpeg", base64.b64encode),
    ],
)
def test_an_imported_body_may_be_one_file(http, server, document, pdf, operation, sent_as, encode):
    http(None, args={"body": pdf}, openapi=document(operation))
    assert (server.seen[0].headers["Content-Type"], server.seen[0].body) == (sent_as, encode(DATA))


@pytest.mark.parametrize(
    ("version", "response", "is_file"),
    [
        ("2.0", {"schema": FILE}, True),
        ("2.0", {"description": "Done"}, False),
        ("3.0.3", {"content": {"application/pdf": {"schema": BINARY}}}, True),
        ("3.1.0", {"content": {"application/pdf": {}}}, True),
        ("3.1.0", {"content": {"application/json": {}}}, False),
    ],
)
def test_imported_replies_are_files_only_when_asked_for(http, document, version, response, is_file):
    openapi = document({"responses": {"200": response}}, version, "get")

    def output(**settings):
        return http(None, reply(body=b"abc", **PDF), args={}, openapi=openapi | settings)

    assert output() == output(downloads=True, operations={"t": {"download": False}}) == "YWJj"
    assert isinstance(output(downloads=True), dict) == is_file


def test_fixed_values_and_returns_work_with_files(http, server, ctx, document, pdf):
    form = takes("multipart/form-data", schema={"properties": {"name": TEXT, "f": BINARY}, "required": ["name"]})
    http(None, args={"body": {"f": pdf}}, openapi=document(form) | {"fixed": {"name": "ours"}})
    assert [(part[0], part[3]) for part in parts(server.seen[0])] == [("name", b"ours"), ("f", DATA)]
    output = http(DOWNLOAD | {"returns": {"file": "${body}", "tag": "${headers.etag}"}}, reply(ETag="7"))
    assert (read(ctx, output["file"]), output["tag"]) == (b"{}", "7")


def test_a_faulty_upload_is_passed_over_as_it_always_was(document, caplog):
    openapi = document(takes("multipart/form-data", schema={"properties": {"f": {"$ref": "other.json#/f"}}}))
    assert list(Service(base_url="http://127.0.0.1:1", openapi=openapi).tools("s")) == []
    assert "t is not imported. The $ref other.json#/f" in caplog.text


@pytest.fixture
def mail(ctx):
    """Sends one, and `taken` has those that the server got to the end of."""

    class Server(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 hello\r\n")
            while (line := self.rfile.readline()) and not line.upper().startswith(b"DATA"):
                self.wfile.write(b"250 ok\r\n")
            self.wfile.write(b"354 go on\r\n")
            lines = []
            for line in self.rfile:
                if line == b".\r\n":
                    mail.taken.append(b"".join(lines))
                    self.wfile.write(b"250 ok\r\n")
                lines.append(line.removeprefix(b"."))

    def mail(**args):
        [tool] = Mailer(**{"host": "127.0.0.1", "port": port, "tls": "none", "from": "a@b.c", "allow": ["*"]}).tools(
            "m"
        )
        return tool.call(tool.input.read({"to": "d@b.c", "subject": "Hi", "text": "Hi"} | args).for_tool, ctx)

    mail.taken = []
    with serving(Server) as port:
        yield mail


def test_a_mail_has_its_attachments_under_their_names(mail, ctx, pdf):
    names = ["a b.txt", "请求书" * 80 + ".eml", "a'b%41;c=d", "empty"]
    contents = [b"a\nb", b"Subject: x\n\n\xff", b".", b""]
    files = [pdf, *(ctx.save(data, name).model_dump() for name, data in zip(names, contents, strict=True))]
    mail(text="=file=\n.\n", html="<p>", attachments=files)
    [raw] = mail.taken
    assert raw.isascii() and max(map(len, raw.split(b"\r\n"))) < 998
    message = email.message_from_bytes(raw, policy=email.policy.SMTP)
    assert message.get_body(["plain"]).get_content() == "=file=\r\n.\r\n"
    attached = [(part.get_filename(), part.get_payload(decode=True)) for part in message.iter_attachments()]
    assert attached == [(pdf["name"], DATA), *zip(names, contents, strict=True)]


def test_no_mail_goes_without_all_of_its_attachment(mail, pdf, absent, monkeypatch):
    with pytest.raises(planward.Rejected, match="no file"):
        mail(attachments=[absent])
    break_reading(monkeypatch)
    with pytest.raises(planward.Unavailable, match="Nothing was sent"):
        mail(attachments=[pdf])
    assert mail.taken == []


def test_a_folder_takes_and_gives_files_once_and_undoes_it(tmp_path, ctx, pdf, absent, monkeypatch):
    (root := tmp_path / "root").mkdir()
    (root / "a.pdf").write_text("old")
    tools = {tool.name: tool for tool in Folder(root=root).tools("f")}

    def call(name, as_key="k", **args):
        tool = tools[f"f.{name}"]
        return tool.call(tool.input.read(args).for_tool, replace(ctx, idempotency_key=as_key))

    with pytest.raises(planward.Rejected, match="no file"):
        call("write", path="a.pdf", content=absent)
    stored = call("write", path="a.pdf", content=pdf)
    assert call("read", path="a.pdf", encoding="file").content.model_dump() == pdf | {"name": "a.pdf"}
    break_reading(monkeypatch)
    assert call("write", path="a.pdf", content=pdf) == stored
    with pytest.raises(planward.Unavailable, match="Nothing was written"):
        call("write", "other", path="a.pdf", content=pdf)
    assert (root / "a.pdf").read_bytes() == DATA
    call("undo", key="k")
    assert (root / "a.pdf").read_text() == "old"
