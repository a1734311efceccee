"""The hosts that one install of an ecosystem's packages usually needs. One answer covers them."""

_HOSTS = {
    "Python": "pypi.org files.pythonhosted.org",
    "npm": "registry.npmjs.org registry.yarnpkg.com repo.yarnpkg.com",
    "Rust": "index.crates.io static.crates.io crates.io static.rust-lang.org",
    "Go": "proxy.golang.org sum.golang.org",
    "Java": "repo.maven.apache.org repo1.maven.org plugins.gradle.org plugins-artifacts.gradle.org"
    " services.gradle.org",
    "Ruby": "rubygems.org index.rubygems.org",
    ".NET": "api.nuget.org globalcdn.nuget.org",
    "conda": "conda.anaconda.org repo.anaconda.com",
    "PHP": "repo.packagist.org packagist.org",
    "Elixir": "repo.hex.pm builds.hex.pm",
}


def asked_together(host: str, port: int) -> list[str]:
    """The addresses that a question about a connection covers. `host` is canonical."""
    for hosts in map(str.split, _HOSTS.values()):
        if host in hosts and port == 443:
            return [f"{each}:{port}" for each in hosts]
    return [f"{host}:{port}"]
