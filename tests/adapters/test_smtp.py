"""The SMTP adapter: its settings, its mails, a scripted server, and a real Mailpit."""

import email.policy
import json
import socketserver
import subprocess
import time
from contextlib import contextmanager

import pytest

import planward
from planward.settings import load_config
from planward_adapters.smtp.delivery import DeliveryError, Relay
from planward_adapters.smtp.message import Mail, compose
from support.mailpit import running_mailpit
from support.pages import blocks_of, follow_recipe
from support.processes import required_program
from support.severing import serving, severing

ACCOUNT = {"host": "127.0.0.1", "tls": "none", "from": "Lämp Shop <shop@example.com>", "allow": ["*@example.com"]}
MAIL = {"to": "anna@example.com", "subject": "Hello", "text": "Hi."}
LOGIN = {"username": "shop", "password": "hunter2"}


@pytest.fixture
def load(tmp_path):
    def load(secrets=True, **settings):
        (tmp_path / "planward.yaml").write_text(json.dumps({"smtp": {"mail": ACCOUNT | settings}}))
        return load_config(tmp_path / "planward.yaml", secrets=secrets).gate.registry["mail.send"].tool

    return load


@pytest.fixture
def send(load):
    def send(port, mail=None, timeout=30, effect="write", **settings):
        tool = load(port=port, **settings)
        timing = {"effect": effect, "deadline": time.monotonic() + timeout}
        ctx = planward.ToolContext(plan_id="p", step_id="s", attempt=1, idempotency_key="key1", **timing)
        return tool.call(tool.input.read(MAIL | (mail or {})).for_tool, ctx).message_id

    return send


@contextmanager
def scripted(**replies):
    """Yields its port and what it has heard. A reply of None is silence, and an empty one hangs up."""
    replies, heard = {"DATA": "354 go on"} | replies, []

    class Server(socketserver.StreamRequestHandler):
        def handle(self):
            verb = "GREETING"
            while verb and (reply := replies.get(verb, "220 hello" if verb == "GREETING" else "250 ok")) != "":
                if reply:
                    self.wfile.write(f"{reply}\r\n".encode())
                if reply == "354 go on":
                    verb = "END" if b".\r\n" in self.rfile else ""
                else:
                    verb = self.rfile.readline()[:4].decode().upper()
                heard.append(verb)

    with serving(Server) as port:
        yield port, heard


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"allow": None}, ".allow: This field is required"),
        ({"allow": []}, ".allow: "),
        ({"allow": ["*example.com"]}, ".allow[0]: Write an address"),
        ({"host": "127.0.0.1:25"}, ".host: Write only the host"),
        ({"from": "Shop\nBcc: x@example.org <shop@example.com>"}, ".from: It must be one line"),
        ({"reply_to": "nobody"}, ".reply_to: Write one plain"),
        ({"tls": "starttls", "ca": "planward.yaml"}, ".ca: "),
        ({"tls": "starttls", "username": "shop"}, ": Give both"),
        (LOGIN | {"password": "hunter2é"}, ".password: It must be printable"),
        (LOGIN, ": A password or a `ca` needs TLS"),
    ],
)
def test_a_bad_declaration_is_refused_by_its_key(load, settings, complaint):
    with pytest.raises(planward.PlanwardError) as raised:
        load(**settings)
    assert f"planward.yaml: smtp.mail{complaint}" in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_a_check_needs_no_variable(load, tmp_path):
    unset = dict.fromkeys([*ACCOUNT, *LOGIN, "port", "ca"], "${env.UNSET_MAIL}") | {"allow": ["${env.UNSET_MAIL}"]}
    assert load(secrets=False, **unset).policy.effect == "write"
    (tmp_path / "planward.yaml").write_text(blocks_of("reference/smtp.md", "yaml")[0])
    assert load_config(tmp_path / "planward.yaml", secrets=False).gate.registry.find("mail.send")


@pytest.mark.parametrize(
    "mail",
    [
        {"subject": "Hi\r\nBcc: eve@example.org"},
        {"subject": "Hi\u2028Bcc: eve@example.org"},
        {"to": "anna@example.com\n"},
        {"cc": ["anna@example.com>\r\nRCPT TO:<eve@example.org"]},
        {"bcc": "eve@example.org,anna@example.com"},
        {"to": "eve%example.org@example.com"},
        {"to": '"eve@example.org"@example.com'},
        {"to": []},
        {"text": None},
        {"from": "boss@example.com"},
    ],
)
def test_bad_arguments_are_refused(load, mail):
    schema = load().input
    assert (len(list(schema.violations(MAIL))), len(list(schema.violations(MAIL | mail)))) == (0, 1)


@pytest.mark.parametrize("subject", ["=?utf-8?q?Hi=0D=0AX-Added:_yes?=", "Grüße " * 99 + "!", "x" * 1000, "  Hi "])
def test_a_subject_stays_one_header_and_bcc_is_in_none(subject):
    mail = Mail(to="anna@example.com", bcc="bo@example.com", subject=subject, html="é" * 2000)
    raw = compose(mail, "shop@example.com", None, "key1@example.com")
    read = email.message_from_bytes(raw, policy=email.policy.default)
    assert (read["Subject"], read["X-Added"], read.get_content_type()) == (subject, None, "text/html")
    assert raw.isascii() and b"bo@" not in raw and max(map(len, raw.split(b"\r\n"))) <= 78


def test_a_body_keeps_every_character_but_the_form_of_its_line_ends():
    text = f"From here \n.\n\ttab\t\n=41 \f\v\x85\u2028\0 {'é ' * 99}\n\n"
    raw = compose(Mail(to="anna@example.com", subject="Hi", text=text), "shop@example.com", None, "key1@example.com")
    assert email.message_from_bytes(raw, policy=email.policy.default).get_content() == text.replace("\n", "\r\n")


@pytest.mark.parametrize(
    "options",
    [
        {"mail": {"to": "eve@example.com.example.org"}},
        {"mail": {"cc": "eve@sub.example.com"}},
        {"mail": {"bcc": ["bo@example.com", "eve@example.org"]}},
    ],
)
def test_a_forbidden_mail_never_reaches_the_server(send, options):
    with scripted() as (port, heard), pytest.raises(planward.Rejected):
        send(port, **options)
    assert heard == []


@pytest.mark.parametrize(
    ("replies", "kind"),
    [
        ({"GREETING": "421 busy"}, planward.Unavailable),
        ({"GREETING": None}, planward.Unavailable),
        ({"MAIL": "530 log in first"}, planward.Unauthorized),
        ({"MAIL": "550 not you"}, planward.Rejected),
        ({"RCPT": "451 later"}, planward.Unavailable),
        ({"RCPT": ""}, planward.Unavailable),
        ({"DATA": "554 no"}, planward.Rejected),
        ({"DATA": None}, planward.Unavailable),
        ({"END": "552 too large"}, planward.Rejected),
        ({"END": "452 disk full"}, planward.Unavailable),
        ({"END": "451 the filter timed out"}, DeliveryError),
        ({"END": "nonsense"}, DeliveryError),
        ({"END": "250 " + "long" * 3000}, DeliveryError),
        ({"END": ""}, DeliveryError),
        ({"END": None}, DeliveryError),
    ],
)
def test_what_each_failure_means(send, replies, kind):
    with scripted(**replies) as (port, heard), pytest.raises(kind):
        send(port, timeout=1 if None in replies.values() else 30)
    assert ("END" in heard) == ("END" in replies)


def test_a_mail_that_was_taken_is_sent_whatever_follows(send):
    with scripted(QUIT=None) as (port, _):
        assert send(port) == "key1@example.com"


def test_a_malformed_challenge_to_the_login_sent_nothing():
    replies = {"EHLO": "250-hello\r\n250 AUTH CRAM-MD5", "AUTH": "334 x"}
    with scripted(**replies) as (port, _), pytest.raises(planward.Unavailable, match="malformed"):
        Relay("127.0.0.1", port, None, False, ("shop", "hunter2")).deliver("a@example.com", ["b@example.com"], [], 30)


def test_certificates_that_have_gone_since_the_start_sent_nothing(load, tmp_path, monkeypatch):
    with monkeypatch.context() as at_the_start:
        at_the_start.setattr("ssl.SSLContext.load_verify_locations", lambda *_: None)
        tool = load(tls="starttls", ca="gone.pem")
    ctx = planward.ToolContext(plan_id="p", step_id="s", attempt=1, idempotency_key="k")
    with pytest.raises(planward.Unavailable, match="can no longer be read"):
        tool.call(tool.input.read(MAIL).for_tool, ctx)


def test_nothing_is_said_in_the_clear_to_a_server_without_starttls(send):
    with scripted() as (port, heard), pytest.raises(planward.Unavailable, match="STARTTLS"):
        send(port, tls="starttls", **LOGIN)
    assert set(heard) <= {"EHLO", ""}


@pytest.mark.services
def test_mailpit_gets_the_whole_mail_or_none(send, tmp_path):
    text = "Grüße\r\n.\r\n..QUIT\r\n"
    mail = {"cc": ["Bo@EXAMPLE.com"], "bcc": "cy@example.com", "subject": "Grüße", "text": text, "html": "<b>é</b>"}
    with running_mailpit(tmp_path, "--smtp-allowed-recipients", "^(anna|Bo|cy)@") as mailpit:
        with pytest.raises(planward.Rejected, match=r"refused gone@example\.com"):
            send(mailpit.port, {"to": ["anna@example.com", "gone@example.com"]})
        message_id = send(mailpit.port, mail, reply_to="help@example.com")
        [got] = mailpit.mails()
    assert (got["MessageID"], got["Subject"], got["Text"]) == (message_id, "Grüße", text)
    assert (got["From"]["Name"], got["HTML"].strip()) == ("Lämp Shop", "<b>é</b>")
    people = [person["Address"] for role in ("To", "Cc", "Bcc", "ReplyTo") for person in got[role]]
    assert people == ["anna@example.com", "Bo@EXAMPLE.com", "cy@example.com", "help@example.com"]


@pytest.mark.services
@pytest.mark.parametrize(("tls", "flag"), [("starttls", "--smtp-require-starttls"), ("implicit", "--smtp-require-tls")])
def test_tls_is_verified_and_the_login_is_checked(send, tmp_path, tls, flag):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out ca.pem -subj /CN=mail"
    command = [required_program("openssl"), *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "users").write_text("shop:hunter2")
    flags = [flag, "--smtp-tls-cert", "ca.pem", "--smtp-tls-key", "key.pem", "--smtp-auth-file", "users"]
    good = LOGIN | {"tls": tls, "ca": "ca.pem"}
    with running_mailpit(tmp_path, *flags) as mailpit:
        for change, kind, message in [
            ({"ca": None}, planward.Unavailable, "CERTIFICATE_VERIFY_FAILED"),
            ({"host": "localhost"}, planward.Unavailable, "Hostname mismatch"),
            ({"password": "wrong"}, planward.Unauthorized, "535"),
            (dict.fromkeys(LOGIN), planward.Unauthorized, "530"),
        ]:
            with pytest.raises(kind, match=message):
                send(mailpit.port, **good | change)
        send(mailpit.port, **good)
        assert len(mailpit.mails()) == 1


@pytest.mark.services
@pytest.mark.parametrize("delivered", [True, False])
def test_the_recipe_sends_one_mail_when_the_connection_breaks_at_its_end(site, delivered):
    config, plan = blocks_of("reference/smtp.md", "yaml")
    with running_mailpit(site.folder) as mailpit, severing(mailpit.port, b"\r\n.\r\n", delivered=delivered) as port:
        config = config.replace(": 1025", f": {port}").replace(":8025", f":{mailpit.api_port}")
        printed = follow_recipe(site, config, plan, *blocks_of("reference/smtp.md", "sh"))
        [mail] = mailpit.mails()
    assert mail["Subject"] == "Your lamp is on its way"
    assert mail["MessageID"] in printed
