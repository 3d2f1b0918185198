"""Tools that send mail, declared under `smtp:` in the configuration."""

from planward_adapters.smtp.mailer import Mailer

__all__ = ["Mailer"]
