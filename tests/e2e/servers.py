"""A Deployment with a web server and a mail server, which sleeps behind a Service."""

from tests.support.routing import call, service, sleeper
from tests.support.waiting import eventually

PORTS = [
    {"name": "web", "port": 80, "targetPort": "web"},
    {"name": "mail", "port": 25, "targetPort": 2525},
    {"name": "admin", "port": 81, "targetPort": "web"},
]
# As PID 1, httpd ignores SIGTERM, and so serves to the end of its grace period, as with a preStop sleep.
SERVERS = """
mkdir -p /tmp/www && echo hello > /tmp/www/index.html
nc -ll -p 2525 -e sh -c 'echo 220 ready; read line; echo "250 $line"' &
exec httpd -f -p 8080 -h /tmp/www
"""


def deploy_servers(namespace, busybox, name, **window):
    """Applies the servers with a ScalingWindow that sleeps at once, and returns their Service's address."""
    container = {
        "name": "servers",
        "image": busybox,
        "command": ["sh", "-c", SERVERS],
        "ports": [{"name": "web", "containerPort": 8080}],
    }
    template = {
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [container], "terminationGracePeriodSeconds": 4},
    }
    workload = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
    }
    window = {"idle": {"when": "true", "for": "500ms"}, **window}
    namespace.apply(workload, service(name, PORTS), sleeper(name, **window))
    return cluster_ip(namespace, name)


def cluster_ip(namespace, name):
    return eventually(lambda: namespace.get("Service", name)["spec"]["clusterIP"])


def fetch(ip):
    assert call(ip, "/").data == b"hello\n"
