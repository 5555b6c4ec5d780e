"""Proxies, private authorities, client certificates and gateways, with real tinyproxy and nginx."""

import shutil
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest
from support import KEY, NO_RETRY, free_port, serving

from deepseek_harness.testing import ModelServer, Reply, call, refuse
from deepseek_harness.wire.proxies import proxy_for
from deepseek_harness.wire.urls import split_url

# Not a name that goes direct, as loopback's usual ones do, and yet it is 127.0.0.1.
FAR = "127.1"
PASSWORD = "pass.word-1234"


@pytest.mark.parametrize(
    ("url", "exceptions", "direct"),
    [
        ("https://api.example.com", "", False),
        ("https://localhost:8000", "", True),
        ("https://127.0.0.2", "", True),
        ("https://[::1]:8000", "", True),
        ("https://a.corp.example", "x, corp.example", True),
        ("https://a.corp.example", ".CORP.example", True),
        ("https://a.corp.example", "*.corp.example", True),
        ("https://notcorp.example", "corp.example", False),
        ("https://a.example", "b,*", True),
        ("https://a.example:8443", "a.example:8443", True),
        ("https://a.example", "a.example:8443", False),
        ("https://10.1.2.3", "10.0.0.0/8", True),
        ("https://11.1.2.3", "10.0.0.0/8,1.2.3", False),
        ("https://[fd00::7]", "fd00::/8", True),
        ("https://[fd00::7]:81", "[fd00::7]:81", True),
        ("http://a.example", "", True),
    ],
)
def test_which_hosts_go_direct(url, exceptions, direct):
    variables = {"HTTPS_PROXY": "proxy.example:3128", "NO_PROXY": exceptions}
    assert (proxy_for(split_url(url)[0], variables) is None) == direct


def test_lower_case_wins_and_a_cgi_header_is_no_setting():
    origin = split_url("http://a.example")[0]
    proxy = proxy_for(origin, {"HTTP_PROXY": "upper:1", "http_proxy": "http://me:p%40ss@lower:2/"})
    assert (proxy.origin.host, proxy.password) == ("lower", "p@ss") and "p@ss" not in repr(proxy)
    assert proxy_for(origin, {"HTTP_PROXY": "upper:1", "REQUEST_METHOD": "GET"}) is None


@pytest.fixture(scope="module")
def keys(peer, tmp_path_factory):
    """An authority as sloppy as those of inspecting proxies, and what it has signed."""
    folder = tmp_path_factory.mktemp("keys")
    new = "req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    signed = "-CA ca.pem -CAkey ca.key"
    for name, more in {
        "ca": "-nodes -addext basicConstraints=CA:true",
        "server": f"-nodes {signed} -addext subjectAltName=DNS:{FAR},IP:127.0.0.1,IP:::1",
        "other": f"-nodes {signed} -addext subjectAltName=DNS:other.test",
        "client": f"-passout pass:{PASSWORD} {signed}",
    }.items():
        command = f"{new} -subj /CN={name} -out {name}.pem -keyout {name}.key {more}"
        subprocess.run(
            [peer("openssl"), *command.split()], cwd=folder, check=True, capture_output=True
        )
    (folder / "ca.cer").write_bytes(ssl.PEM_cert_to_DER_cert((folder / "ca.pem").read_text()))
    yield folder
    shutil.rmtree(folder)


def tls(keys, name="server"):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(keys / f"{name}.pem", keys / f"{name}.key")
    return context


@pytest.fixture
def tinyproxy(desk, peer):
    port, log = free_port(), desk.root / "proxy.log"
    lines = f'Port {port}\nListen 127.0.0.1\nBasicAuth me {PASSWORD}\nLogFile "{log}"\n'
    with serving([peer("tinyproxy"), "-d", "-c", desk.patch(lines, "proxy.conf")], port):
        yield f"http://me:{PASSWORD}@127.0.0.1:{port}"


@contextmanager
def nginx(desk, peer, keys, behind, more=""):
    port = free_port()
    folders = "".join(f"{x}_temp_path {x};" for x in "client_body proxy fastcgi uwsgi scgi".split())
    text = f"""daemon off; master_process off; pid nginx.pid; events {{}}
    http {{ access_log off; {folders} server {{
        listen 127.0.0.1:{port} ssl; ssl_protocols TLSv1.2 TLSv1.3; {more}
        ssl_certificate {keys}/server.pem; ssl_certificate_key {keys}/server.key;
        location /v1 {{ proxy_pass {behind.url}; proxy_http_version 1.1; proxy_buffering off; }}
    }} }}"""
    flags = ["-e", "stderr", "-p", desk.root, "-c", desk.patch(text, "nginx.conf")]
    with serving([peer("/usr/sbin/nginx"), *flags], port):
        yield f"https://{FAR}:{port}/v1"


def run(desk, url, network="", command=("run", "Go."), **options):
    patch = desk.patch(
        f'retry.disabled = true\n[model]\nbase_url = "{url}"\nmodel = "m"\n'
        f'api_key_env = "KEY"\n[network]\n{network}'
    )
    options["env"] = {"KEY": KEY, **options.get("env", {})}
    return desk.cli(*command, "--patch", patch, **options)


@pytest.mark.parametrize("python", [None, "python3.14"])
def test_a_tool_loop_through_tinyproxy_and_nginx_with_a_client_certificate(
    desk, peer, keys, tinyproxy, python
):
    program = (peer(python) if python else sys.executable, "-m", "deepseek_harness")
    options = {"program": program, "env": {"https_proxy": tinyproxy, "UNLOCK": PASSWORD}}
    trust = f'ca_file = "{keys}/ca.pem"\n'
    ours = f'client_cert = "{keys}/client.pem"\nclient_key = "{keys}/client.key"\n'
    ours += 'client_key_password_env = "UNLOCK"'
    demand = f"ssl_client_certificate {keys}/ca.pem; ssl_verify_client on;"
    with (
        ModelServer(call("glob", pattern="*")) as server,
        nginx(desk, peer, keys, server, demand) as url,
    ):
        stranger, nameless, done = (run(desk, url, n, **options) for n in ("", trust, trust + ours))
    assert (done.status, done.out) == (0, "done\n"), done.err
    assert "not trusted" in stranger.err and "ca_file" in stranger.err
    assert "client_cert" in nameless.err
    assert [r.headers["authorization"] for r in server.requests] == [f"Bearer {KEY}"] * 2
    assert not any("proxy-authorization" in r.headers for r in server.requests + server.visits)
    assert f"CONNECT {FAR}:" in (desk.root / "proxy.log").read_text()
    assert not any(PASSWORD in log.read_text() for log in desk.logs)


def test_plain_http_goes_through_the_proxy_unless_it_is_loopback(desk, tinyproxy):
    with ModelServer() as server:
        for url in (server.url.replace("127.0.0.1", FAR), server.url):
            assert run(desk, url, f'proxy = "{tinyproxy}"').out == "done\n"
    assert ["tinyproxy" in r.headers.get("via", "") for r in server.requests] == [True, False]
    assert not any("proxy-authorization" in r.headers for r in server.requests + server.visits)


def test_a_wrong_name_and_missing_credentials_are_named_behind_a_proxy(desk, keys, tinyproxy):
    with ModelServer(tls=tls(keys, "other")) as server:
        url, trust = server.url.replace("127.0.0.1", FAR), f'ca_file = "{keys}/ca.pem"'
        misnamed = run(desk, url, trust, env={"HTTPS_PROXY": tinyproxy})
        env = {"HTTPS_PROXY": tinyproxy.rpartition("@")[2]}
        unknown, doctor = (run(desk, url, trust, c, env=env) for c in (["run", "Go."], ["doctor"]))
    assert "a name that the certificate lists" in misnamed.err and not server.requests
    assert "USER:PASSWORD" in unknown.err and "Failed: Proxy." in doctor.out


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (b"HTTP/1.1 200 OK\r\n\r\nHTTP/1.1 200 OK\r\n", "tunnel"),
        (
            b"HTTP/1.1 403 No\r\nContent-Type: text/html\r\nContent-Length: 5\r\n\r\n<b>No",
            "text/html: <b>No",
        ),
        (
            b"HTTP/1.1 407 Who\r\nProxy-Authenticate: NTLM\r\nContent-Length: 0\r\n\r\n",
            "local relay",
        ),
    ],
)
def test_what_a_proxy_says_to_a_tunnel_is_reported(desk, answer, said):
    heard = []

    def serve():
        with listener.accept()[0] as client:
            heard.append(client.recv(9999))
            client.sendall(answer)
            heard.append(client.recv(9999))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=serve, daemon=True)).start()
        proxy = f"127.0.0.1:{listener.getsockname()[1]}"
        model = '[model]\nbase_url = "https://model.test/v1"\nmodel = "m"\ndiscover = false'
        done = desk.cli("run", "Go.", "--patch", desk.patch(model), env={"https_proxy": proxy})
        thread.join(60)
    assert done.status == 1 and said in done.err, done.err
    assert heard[0].startswith(b"CONNECT model.test:443 ") and not any(heard[1:])


@pytest.mark.parametrize("status", [200, 403, 503])
async def test_a_block_page_is_quoted_and_not_retried(desk, status):
    page = Reply([b"<html>\n<h1>Blocked by IT</h1>"], status, {"Content-Type": "text/html"})
    async with desk.agent(page) as scene:
        failure = (await scene.ask()).ending.error
    assert failure.code == "provider_blocked" and "text/html: <html> <h1>Blocked" in failure.message


async def test_ipv6(desk, keys):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("needs IPv6 on loopback")
    rows = {**NO_RETRY, "network": {"ca_file": str(keys / "ca.pem")}}
    async with desk.agent(rows=rows, host="::1", tls=tls(keys)) as scene:
        assert (await scene.ask()).text == "done"
        assert scene.server.requests[0].headers["host"].startswith("[::1]:")


async def test_an_authority_as_windows_exports_it_and_one_that_is_missing(desk, keys):
    endings = []
    for name in ("ca.cer", "absent.pem"):
        async with desk.agent(
            rows={"network": {"ca_file": str(keys / name)}}, tls=tls(keys)
        ) as scene:
            endings.append((await scene.ask()).ending)
    assert (
        endings[0].kind == "completed" and "absent.pem, which ca_file" in endings[1].error.message
    )


async def test_a_gateway_gets_its_headers_and_query_and_a_redirect_gets_nothing(desk, monkeypatch):
    monkeypatch.setenv("TEAM", "team-secret-123")
    model = {"api_key": KEY, "key_header": "api-key", "query": {"api-version": "1 &2"}}
    model |= {"headers": {"X-App": "ours"}, "headers_env": {"X-Team": "TEAM"}}
    with ModelServer() as elsewhere:
        away = Reply([b"team-secret-123"], 307, {"Location": f"{elsewhere.url}/chat/completions"})
        async with desk.agent(away, rows={"model": model}) as scene:
            assert (await scene.ask()).ending.error.status == 307
            [request] = scene.server.requests
    assert request.path.endswith("/completions?api-version=1+%262") and not elsewhere.connections
    sent = [request.headers.get(name) for name in ("api-key", "x-app", "x-team", "authorization")]
    assert sent == [KEY, "ours", "team-secret-123", None]
    assert "team-secret" not in desk.log().read_text()


async def test_a_key_in_the_query_is_masked(desk):
    rows = {"model": {"query": {"key": "AIza/0123456789"}}}
    async with desk.agent(lambda request: refuse(404, request.path), rows=rows) as scene:
        assert "?key=" in (await scene.ask()).ending.error.message
    assert "0123456789" not in desk.log().read_text()


def test_no_authority_is_taken_from_the_workspace(desk, keys):
    shutil.copy(keys / "ca.pem", desk.work)
    with ModelServer(tls=tls(keys)) as server:
        done = run(desk, server.url, 'ca_file = "ca.pem"')
    assert done.status == 2 and "ca_file must be a whole path" in done.err
