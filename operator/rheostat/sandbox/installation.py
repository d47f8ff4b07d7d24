from rheostat.sandbox.roles import install as install  # old name
from rheostat.sandbox.roles import register_webhooks as register_webhooks  # old name
