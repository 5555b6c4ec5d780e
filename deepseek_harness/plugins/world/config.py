"""The settings of the world."""

import codecs
from dataclasses import dataclass

CREDENTIAL_STORES = tuple(
    f"~/{path}"
    for path in (
        ".ssh .gnupg .aws .azure .kube .docker .oci .netrc .git-credentials .npmrc .pypirc "
        ".pgpass .my.cnf .s3cfg .vault-token .password-store .pki .mozilla .thunderbird .dshpy "
        ".dsh .claude .claude.json .codex .pi .bash_history .zsh_history .python_history "
        ".Xauthority .cargo/credentials .cargo/credentials.toml .gem/credentials "
        ".m2/settings.xml .gradle/gradle.properties .terraform.d/credentials.tfrc.json "
        ".cache/huggingface/token .config/gcloud .config/gh .config/glab-cli "
        ".config/git/credentials .config/rclone .config/op .config/google-chrome "
        ".config/chromium .config/containers/auth.json .local/share/keyrings "
        ".local/share/kwalletd .local/share/opencode Library/Keychains Library/Cookies"
    ).split()
)


@dataclass
class Config:
    encoding: str = "utf-8"
    pass_env: tuple[str, ...] = ()
    """Variables that commands get although they look like secrets."""
    hide: tuple[str, ...] = ()
    """Besides the harness's home and the usual credential stores."""
    reveal: tuple[str, ...] = ()
    """Credential stores to take off that list."""
    writable: tuple[str, ...] = ()
    namespaces: bool = True
    max_landlock_abi: int = 1000

    def __post_init__(self) -> None:
        if patterns := [
            path for path in (*self.hide, *self.writable) if "*" in path or "?" in path
        ]:
            raise ValueError(f"hide and writable take paths, not patterns such as {patterns[0]}")
        if unknown := set(self.reveal) - set(CREDENTIAL_STORES):
            raise ValueError(
                f"reveal: {min(unknown)} is not on the list, which spells it like ~/.npmrc"
            )
        try:
            self.encoding = codecs.lookup(self.encoding).name
            fits = "a\n".encode(self.encoding) == b"a\n"
        except LookupError:
            fits = False
        if not fits:
            raise ValueError("encoding must be one that extends ASCII, such as utf-8 or gbk")
