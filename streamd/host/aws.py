"""Clients for Amazon Web Services. boto3 finds the credentials, and is an extra."""

from typing import Any

from streamd.base.errors import StreamdError


def client(service: str, region: str | None = None, **config: object) -> tuple[Any, Any]:
    """A client and its credentials. `config` is for botocore's `Config`. This may block."""
    try:
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError
    except ImportError:
        message = "reading from AWS needs the aws extra: pip install 'streamd[aws]'"
        raise StreamdError(message, "internal") from None
    try:
        session = boto3.Session(region_name=region)
        if credentials := session.get_credentials():
            return session.client(service, config=Config(**config)), credentials
        cause = "no credentials were found; set AWS_PROFILE or AWS_ACCESS_KEY_ID, or use a role"
    except (BotoCoreError, ValueError) as error:
        cause = str(error)
    raise StreamdError(f"AWS cannot be used: {cause}", "internal")
