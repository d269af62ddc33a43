import http.client
import json
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
from browser import served
from pipelines import call, source

NODES = [source("src", "image", "photos"), call("soft", "blur")]


def ask(url, path="", body=None, **headers):
    address = urlsplit(url)
    connection = http.client.HTTPConnection(address.netloc)
    whole = path if path.startswith("/") else address.path + path
    connection.request("GET" if body is None else "POST", whole, body, headers)
    answer = connection.getresponse()
    return answer.status, answer.read()


def test_it_needs_its_token_host_and_origin(write_config):
    with served(write_config(NODES, "src -> soft")) as url:
        own = urlsplit(url)
        for path, body in [("", None), ("page.js", None), ("version", None), ("look", "{}")]:
            assert ask(url, path, body)[0] == ask(url, path, body, Origin=f"http://{own.netloc}")[0] == 200
            assert ask(url, path, body, Host="localhost:8000")[0] == 200  # As through `ssh -L`.
            refused = [
                ask(url, f"/{path}", body),
                ask(url, f"{own.path[:-2]}/{path}", body),
                ask(url, f"/%C3%A9/{path}", body),
                ask(url, path, body, Host=f"elsewhere.example:{own.port}"),
                ask(url, path, body, Host="localhost.example"),
                ask(url, path, body, Origin="http://127.0.0.1:1"),
                ask(url, path, body, Origin="null"),
            ]
            assert {status for status, _ in refused} == {403}
        assert ask(url, "../server.py")[0] == ask(url, "pictures/none/64.png")[0] == 404
        for body in (
            "",
            "[]",
            '{"index": "x"}',
            '{"config": "other.json"}',
            '{"changes": {"soft.ksize": 3}}',
        ):
            assert ask(url, "look", body)[0] == 400
        assert json.loads(ask(url, "look", '{"index": 99, "stream": "none"}')[1])["item"]["index"] == 2


def test_the_command_listens_on_loopback_until_interrupted(write_config):
    command = [
        sys.executable,
        "-m",
        "pvp",
        "view",
        write_config(NODES, "src -> soft"),
        "--set",
        "soft.ksize=9",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            assert json.loads(ask(url, "look", "{}")[1])["nodes"][1]["controls"][0]["text"] == "9"
            assert {each.laddr.ip for each in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
            port = str(urlsplit(url).port)
            second = subprocess.run([*command, "--port", port], capture_output=True, text=True)
            assert (second.returncode, second.stderr[:26]) == (2, f"Port {port} cannot be used: "[:26])
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
