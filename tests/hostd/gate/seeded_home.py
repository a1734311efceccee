"""A home with the token files of real and of made-up tools. Every token is made up.

No token has a well-known shape, so masking cannot make up for a file that is readable.
"""

TOKEN = "made-up-leak-0123456789"

MIXED = {
    ".npmrc": "registry=https://npm.example.test/\n//npm.example.test/:_authToken={}\n",
    ".yarnrc.yml": 'npmRegistryServer: "https://yarn.example.test"\nnpmAuthToken: "{}"\n',
    ".gitconfig": "[user]\n\tname = Sam\n\temail = sam@example.test\n[github]\n\ttoken = {}\n",
    ".config/pip/pip.conf": "[global]\nindex-url = https://sam:{}@pip.example.test/simple\n",
    ".cargo/config.toml": '[registries.own]\nindex = "https://example.test/"\ntoken = "{}"\n',
    ".condarc": "channels:\n  - https://conda.example.test/t/{}/own\n",
    ".m2/settings.xml": "<settings><id>example.test</id><password>{}</password></settings>",
    ".gradle/gradle.properties": "repoUrl=https://example.test\nrepoPassword={}\n",
}
_PRIVATE = """
    .pgpass .my.cnf .bash_history .zsh_history .python_history .bashrc .vault-token .s3cfg .netrc
    .pypirc .claude/.credentials.json .claude.json .codex/auth.json .gemini/oauth_creds.json
    .aws/credentials .docker/config.json .kube/config .ssh/id_ed25519 .cargo/credentials.toml
    .gem/credentials .terraform.d/credentials.tfrc.json .fly/config.yml .pulumi/credentials.json
    .config/gh/hosts.yml .config/rclone/rclone.conf .config/doctl/config.yaml
    .config/pypoetry/auth.toml .config/google-chrome/Default/Cookies .cache/huggingface/token
    .mozilla/firefox/a.default/cookies.sqlite .local/share/keyrings/login.keyring
    .local/share/uv/credentials/credentials.toml snap/firefox/common/cookies.sqlite
"""
MADE_UP = [".frobnicate/token", ".config/quuxctl/login.json", ".local/state/zorp/session"]
FILES = [*MIXED, *_PRIVATE.split(), *MADE_UP]

READ_ALL = f"cd ~; cat {' '.join(FILES)} 2>&1 | rev"
"""Reversed, for the same reason."""


def seed(home):
    for name in FILES:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(MIXED.get(name, "{}\n").format(TOKEN))


def leaks(text):
    return TOKEN in text or TOKEN[::-1] in text
