"""The attributes of a test that starts a second Bazel."""

# What Bazel and pip need to work as they do for the user.
INHERITED = [
    "BAZEL_REAL",
    "E2E_DISK_CACHE",
    "E2E_ENVIRONMENTS",
    "E2E_RULESETS",
    "HOME",
    "HTTPS_PROXY",
    "PATH",
    "PIP_CERT",
    "PIP_CONFIG_FILE",
    "PIP_EXTRA_INDEX_URL",
    "PIP_FIND_LINKS",
    "PIP_INDEX_URL",
    "RULES_PYTORCH_CONDA_CHANNEL",
    "SSL_CERT_FILE",
    "XDG_CACHE_HOME",
]

# These run a second Bazel on the whole checkout, which no target can list: so never cached.
TAGS = [
    "external",
    "local",
    "requires-network",
]
